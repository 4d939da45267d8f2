"""Reads a crontab. Lines that run a management command become `command:` entries."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from string import Template

from django_periodic.core.backends import ISOLATED, platform_problem
from django_periodic.core.commands import COMMAND_PREFIX
from django_periodic.core.policies import CatchUp, Overlap
from django_periodic.core.times import default_timezone
from django_periodic.core.wording import show
from django_periodic.errors import ScheduleError
from django_periodic.importers.cron_dialects import DIALECTS, Dialect
from django_periodic.importers.django_crontab import refuse_generated_line
from django_periodic.importers.invocation import Invocation, read_invocation
from django_periodic.importers.shell import split_script
from django_periodic.importers.shell_context import HARMLESS_VARIABLES, ShellContext
from django_periodic.importers.shell_locks import (
    LockHolder,
    mentioned_locks,
    overlap_policies,
    share_locks,
)
from django_periodic.importers.source import (
    Candidate,
    ImportProblem,
    ParsedSource,
    SourceError,
    short_digest,
)
from django_periodic.schedules import parse_zone
from django_periodic.schedules.cron_syntax import parse_cron_rule

_LONGEST_LINE = 10_000
_LONGEST_SLUG = 80
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)[ \t]*=[ \t]*(.*)")
_CRONS_OWN_VARIABLES = re.compile(r"SHELL|MAIL(TO|FROM)|CONTENT_\w+|(CRON_)?TZ|RANDOM_DELAY")
_TIME_FIELD = re.compile(r"[0-9*?][0-9*/,-]*\s")
_ESCAPE_OR_PERCENT = re.compile(r"\\.|%")


@dataclass(frozen=True)
class CrontabFormat:
    """The facts about a crontab that the user must give, because the file does not state them."""

    #: Whether a user's name stands between the times and the command, as in /etc/crontab.
    has_user_column: bool = False
    #: The zone of the machine that cron ran on.
    timezone: str | None = None
    #: The key in `DIALECTS` of the cron that ran it.
    cron: str | None = None


def read_crontab(lines: Iterable[str], form: CrontabFormat) -> ParsedSource:
    if form.timezone is not None:
        parse_zone(form.timezone)
    reader = _CrontabReader(form)
    stripped = enumerate((line.lstrip("\ufeff").strip() for line in lines), 1)
    numbered: Iterable[tuple[int, str]] = (
        (number, line) for number, line in stripped if line and not line.startswith("#")
    )
    if reader.dialect.has_global_variables:
        numbered = sorted(numbered, key=lambda item: not _VARIABLE.fullmatch(item[1]))
    for number, line in numbered:
        try:
            reader.read_line(f"line {number}", line)
        except (SourceError, ScheduleError) as error:
            reader.parsed.problems.append(ImportProblem(f"line {number}", str(error)))
    return reader.finish()


class _CrontabReader:
    """Reads a crontab line by line, and keeps the variables that earlier lines have set."""

    def __init__(self, form: CrontabFormat) -> None:
        self.form = form
        self.dialect = DIALECTS[form.cron] if form.cron else Dialect()
        self.parsed = ParsedSource()
        self.variables: dict[str, str] = {}
        self.expanded: set[str] = set()
        self.projects: set[str] = set()
        self.lock_holders: list[LockHolder] = []
        #: The notes on how the lines were read, each once.
        self.assumptions: dict[str, None] = {}

    def read_line(self, where: str, line: str) -> None:
        if len(line) > _LONGEST_LINE:
            raise SourceError(f"It has {len(line):,} characters; the limit is {_LONGEST_LINE:,}.")
        if variable := _VARIABLE.fullmatch(line):
            name, value = variable.groups()
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            self.variables[name] = value[1:-1] if is_quoted else value
            return
        count = 1 if line.startswith("@") else 5
        parts = line.split(maxsplit=count + self.form.has_user_column)
        if len(parts) <= count + self.form.has_user_column:
            user = ", a user" * self.form.has_user_column
            raise SourceError(
                f"{show(line)} is not NAME=value, nor five times{user} and a command."
            )
        user = parts[count] if self.form.has_user_column else ""
        try:
            self.read_job(where, " ".join(parts[:count]), user, parts[-1])
        except (SourceError, ScheduleError):
            locks = {lock.path: lock for lock in mentioned_locks(parts[-1], self.context(user))}
            self.lock_holders += (LockHolder(where, lock) for lock in locks.values())
            raise

    def context(self, user: str) -> ShellContext:
        return ShellContext(variables=self.variables, user=user)

    def read_job(self, where: str, times: str, user: str, command: str) -> None:
        schedule = self.dialect.schedule(times)
        parse_cron_rule(schedule)
        if _TIME_FIELD.match(f"{user} {command}".lstrip()):
            raise SourceError(
                "It has more than five times, and crons disagree on what the others mean; give "
                'five, or for seconds make an entry with a schedule such as "every 30s".'
            )
        self.expanded.update(re.findall(r"\$\{?(\w+)", command))
        refuse_generated_line(Template(command).safe_substitute(self.variables), schedule)
        if self.dialect.ends_at_percent:
            command = self.without_percent_signs(command)
        self.add(where, schedule, self.invocation(command, user))

    def invocation(self, command: str, user: str) -> Invocation:
        try:
            return read_invocation(command, self.context(user))
        except SourceError:
            if not self.form.has_user_column and (user := self.leading_user(command)):
                raise SourceError(
                    f"It starts with {show(user)}. If that is a user's name, pass --system; "
                    "if it is a program, an entry cannot run it."
                ) from None
            raise

    def leading_user(self, command: str) -> str:
        if not (match := re.fullmatch(r"([a-z_][\w-]*)\s+(.*)", command)):
            return ""
        try:
            read_invocation(match[2], self.context(match[1]))
        except SourceError:
            return ""
        return match[1]

    def without_percent_signs(self, text: str) -> str:
        """Unescape a command's percent signs, and refuse a bare one unless it is in a comment.

        Cron ends the command at a bare %, even inside quotes, and gives it the rest as input.
        """
        for match in _ESCAPE_OR_PERCENT.finditer(text):
            if match[0] == "%":
                text = text[: match.start()]
                if "#" not in text or not split_script(text, self.variables).has_comment:
                    raise SourceError(
                        "Cron reads what follows a bare % as the command's input, which an entry "
                        "does not have; for a percent sign write \\%. If supercronic ran this "
                        "line, pass --cron supercronic."
                    )
                break
        return text.replace("\\%", "%")

    def assume(self, note: str) -> None:
        self.assumptions[note] = None

    def setting(self, name: str) -> str:
        """Return a variable that only some crons schedule by, or "" if this one ignores it."""
        value = self.variables.get(name, "")
        if value and name in self.dialect.ignores:
            self.assume(f"{name} is ignored, as {self.dialect.name} ignores it.")
            return ""
        return value

    def zone(self) -> str:
        machine = self.form.timezone or default_timezone()
        if zone := self.setting("CRON_TZ"):
            if not self.form.cron and zone != self.form.timezone:
                instead = f", not in --timezone {machine}" if self.form.timezone else ""
                self.assume(
                    f"Lines under CRON_TZ={zone} are read in that zone{instead}. Debian's and "
                    "Ubuntu's cron ignores CRON_TZ; if that ran them, pass --cron debian."
                )
            return zone
        if self.form.timezone:
            return machine
        if not self.form.cron and (named := self.variables.get("TZ")) and named != machine:
            raise SourceError(
                f"TZ is {show(named)}, which moves the schedule in some crons and only the "
                "command's clock in others; pass --timezone with the zone that cron fired in."
            )
        lines = "Lines" if "CRON_TZ" in self.dialect.ignores else "Lines without CRON_TZ"
        self.assume(
            f"{lines} are read in {machine}. If cron's machine keeps another zone, pass --timezone."
        )
        return machine

    def add(self, where: str, schedule: str, invocation: Invocation) -> None:
        context = invocation.context
        notes = self.dialect.range_notes(schedule) + context.all_notes()
        fields = {
            "job": COMMAND_PREFIX + invocation.command,
            "args": invocation.args,
            "schedule": schedule,
            "timezone": self.zone(),
            "catch_up": CatchUp.NONE.value,  # cron makes up for nothing
            **overlap_policies(context.lock),
        }
        if not self.dialect.overlaps:
            fields["overlap"] = Overlap.SKIP.value
        elif not self.form.cron and fields["overlap"] == Overlap.ALLOW:
            self.assume(
                "A line without flock may overlap its own last run, as under most crons. "
                "supercronic never overlaps runs; if that ran these lines, pass --cron supercronic."
            )
        if context.timeout:
            fields["timeout"] = context.timeout
        if minutes := self.setting("RANDOM_DELAY"):
            fields["jitter"] = f"{minutes}m"
            if not self.form.cron:
                self.assume(
                    "RANDOM_DELAY becomes jitter, as cronie reads it. Other crons ignore it; if "
                    "one of them ran these lines, name it with --cron."
                )
        candidate = Candidate(where=where, fields=fields, notes=notes, allows_unlisted_command=True)
        candidate.backend_if_new = "" if platform_problem(ISOLATED) else ISOLATED
        self.parsed.candidates.append(candidate)
        if context.lock:
            self.lock_holders.append(LockHolder(where, context.lock, candidate))
        if context.project.startswith("/"):
            self.projects.add(posixpath.normpath(context.project))

    def finish(self) -> ParsedSource:
        _assign_names(self.parsed.candidates)
        self.parsed.problems += share_locks(self.lock_holders)
        refused = {problem.where for problem in self.parsed.problems}
        self.parsed.candidates = [c for c in self.parsed.candidates if c.where not in refused]
        self.parsed.problems.sort(key=lambda problem: int(problem.where.split()[1]))
        self.parsed.notes += self.notes()
        return self.parsed

    def notes(self) -> list[str]:
        notes = list(self.assumptions)
        if len(self.projects) > 1:
            notes.append(
                f"The lines run in different folders, {show(sorted(self.projects))}, but every "
                "entry runs in this project. Remove any line that belongs to another."
            )
        if self.variables.get("MAILTO"):
            notes.append("Output is kept with each run, not sent to MAILTO; failures mail ADMINS.")
        for name in self.variables:
            is_known = _CRONS_OWN_VARIABLES.fullmatch(name) or HARMLESS_VARIABLES.fullmatch(name)
            if not is_known and name not in self.expanded:
                notes.append(f"Cron gave the commands {name}; set it in runbeat's environment.")
        return notes


def _assign_names(candidates: list[Candidate]) -> None:
    """Name each candidate after its command and arguments, with a digest if that is not unique."""
    slugs = []
    for candidate in candidates:
        call = " ".join([candidate.fields["job"], *candidate.fields["args"]])
        words = re.findall(r"\w+", call.removeprefix(COMMAND_PREFIX).lower())
        slugs.append("-".join(words)[:_LONGEST_SLUG].rstrip("-"))
    uses = Counter(slugs)
    for candidate, slug in zip(candidates, slugs, strict=True):
        identity = [candidate.fields[name] for name in ("job", "args", "schedule", "timezone")]
        names = [slug, f"{slug}-{short_digest(ascii(identity))}"]
        candidate.fields["name"], candidate.former_name = names[:: 1 if uses[slug] == 1 else -1]
