"""Reads a crontab. Lines that run a management command become `command:` entries."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django_periodic.core.backends import ISOLATED, platform_problem
from django_periodic.core.commands import COMMAND_PREFIX
from django_periodic.core.policies import CatchUp
from django_periodic.core.times import default_timezone
from django_periodic.core.wording import show
from django_periodic.errors import ScheduleError
from django_periodic.importers.invocation import HARMLESS_VARIABLES, Invocation, read_invocation
from django_periodic.importers.shell import split_script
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
_ESCAPE_OR_PERCENT = re.compile(r"\\.|%")


@dataclass(frozen=True)
class CrontabFormat:
    """The facts about a crontab that the user must give, because the file does not state them."""

    #: Whether a user's name stands between the times and the command, as in /etc/crontab.
    has_user_column: bool = False
    #: The zone of the machine that cron ran on.
    timezone: str | None = None


def read_crontab(lines: Iterable[str], form: CrontabFormat) -> ParsedSource:
    if form.timezone is not None:
        parse_zone(form.timezone)
    reader = _CrontabReader(form)
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff").strip()
        if line and not line.startswith("#"):
            try:
                reader.read_line(f"line {number}", line)
            except (SourceError, ScheduleError) as error:
                reader.parsed.problems.append(ImportProblem(f"line {number}", str(error)))
    return reader.finish()


class _CrontabReader:
    """Reads a crontab line by line, and keeps the variables that earlier lines have set."""

    def __init__(self, form: CrontabFormat) -> None:
        self.form = form
        self.parsed = ParsedSource()
        self.variables: dict[str, str] = {}
        self.expanded: set[str] = set()
        self.projects: set[str] = set()
        self.lock_holders: dict[str, list[Candidate]] = defaultdict(list)
        self.assumes_zone = False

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
        schedule = " ".join(parts[:count])
        parse_cron_rule(schedule)
        self.expanded.update(re.findall(r"\$\{?(\w+)", line))
        self.add(where, schedule, self.invocation(parts[-1]))

    def invocation(self, text: str) -> Invocation:
        command = self.without_percent_signs(text)
        try:
            return read_invocation(command, self.variables)
        except SourceError:
            if not self.form.has_user_column and (user := self.leading_user(command)):
                raise SourceError(
                    f"It starts with {show(user)}. If that is a user's name, pass --system; "
                    "if it is a program, an entry cannot run it."
                ) from None
            raise

    def leading_user(self, command: str) -> str | None:
        if not (match := re.fullmatch(r"([a-z_][\w-]*)\s+(.*)", command)):
            return None
        try:
            read_invocation(match[2], self.variables)
        except SourceError:
            return None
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
                        "does not have; for a percent sign write \\%."
                    )
                break
        return text.replace("\\%", "%")

    def zone(self) -> str:
        if zone := self.variables.get("CRON_TZ") or self.form.timezone:
            return zone
        if (named := self.variables.get("TZ")) and named != default_timezone():
            raise SourceError(
                f"TZ is {show(named)}, which moves the schedule in some crons and only the "
                "command's clock in others; pass --timezone with the zone that cron fired in."
            )
        self.assumes_zone = True
        return default_timezone()

    def add(self, where: str, schedule: str, invocation: Invocation) -> None:
        fields = {
            "job": COMMAND_PREFIX + invocation.command,
            "args": invocation.args,
            "schedule": schedule,
            "timezone": self.zone(),
            "catch_up": CatchUp.NONE.value,  # cron makes up for nothing
            **invocation.policies,
        }
        if minutes := self.variables.get("RANDOM_DELAY"):
            fields["jitter"] = f"{minutes}m"
        notes = list(dict.fromkeys(invocation.notes))
        candidate = Candidate(where=where, fields=fields, notes=notes, allows_unlisted_command=True)
        candidate.backend_if_new = "" if platform_problem(ISOLATED) else ISOLATED
        self.parsed.candidates.append(candidate)
        if invocation.lock:
            self.lock_holders[invocation.lock].append(candidate)
        if invocation.folder.startswith("/"):
            self.projects.add(posixpath.normpath(invocation.folder))

    def finish(self) -> ParsedSource:
        _assign_names(self.parsed.candidates)
        self.refuse_shared_locks()
        self.parsed.problems.sort(key=lambda problem: int(problem.where.split()[1]))
        self.parsed.notes += self.notes()
        return self.parsed

    def refuse_shared_locks(self) -> None:
        refused = set()
        for lock, lock_holders in self.lock_holders.items():
            for holder in lock_holders if len(lock_holders) > 1 else ():
                other = lock_holders[holder is lock_holders[0]]
                cause = (
                    f"It shares the lock {show(lock)} with {other.where}, and an entry only waits "
                    "for its own runs; take the lock inside the commands."
                )
                self.parsed.problems.append(ImportProblem(holder.where, cause))
                refused.add(holder.where)
        self.parsed.candidates = [c for c in self.parsed.candidates if c.where not in refused]

    def notes(self) -> list[str]:
        notes = []
        if self.assumes_zone:
            notes.append(
                f"Lines without CRON_TZ are read in {default_timezone()}. If cron's machine keeps "
                "another zone, pass --timezone."
            )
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
