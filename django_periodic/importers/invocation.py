"""Finds the one management command that a shell line runs, and how it runs it."""

import getopt
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django_periodic.core.policies import Overlap
from django_periodic.core.wording import show
from django_periodic.importers.shell import Word, split_script
from django_periodic.importers.source import SourceError

#: Variables that say where programs are or how they print, not what they do.
HARMLESS_VARIABLES = re.compile(
    r"PATH|HOME|LANG|LC_\w+|VIRTUAL_ENV|PYTHON(PATH|UNBUFFERED|IOENCODING|UTF8|WARNINGS)"
)
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)")
_PYTHON = re.compile(r"(python|pypy)[0-9.]*")
_LOG = re.compile(r"^/dev/|(?<![a-z])logs?(?![a-z])|\.(out|err)$", re.IGNORECASE)
_DEEPEST_SHELL = 3
_OPERATOR_CAUSES = {
    "|": "It pipes one program into another",
    "||": "It runs a second program when the first fails",
    "&": "It starts a program in the background",
}
_ADVICE = "move that into a job or a management command, or leave the line in cron"


@dataclass
class Invocation:
    """A management command and its arguments, with the policies that its wrappers imply."""

    command: str = ""
    args: list[str] = field(default_factory=list)
    policies: dict[str, Any] = field(default_factory=lambda: {"overlap": Overlap.ALLOW.value})
    #: The folder of its manage.py, or else the one that it runs in.
    folder: str = ""
    lock: str = ""
    notes: list[str] = field(default_factory=list)


def read_invocation(text: str, variables: Mapping[str, str]) -> Invocation:
    reader = _InvocationReader(variables)
    reader.read_script(text)
    return reader.found


class _InvocationReader:
    """Removes wrappers such as `flock` and `timeout` until it reaches the management command.

    Each wrapper's method returns the words of the command that the wrapper runs.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self.found = Invocation()
        self.depth = 0

    def read_script(self, text: str) -> None:
        self.depth += 1
        if self.depth > _DEEPEST_SHELL:
            raise SourceError(f"It nests more than {_DEEPEST_SHELL} shells.")
        *preparations, words = self.split_commands(text)
        for preparation in preparations:
            self.prepare(preparation)
        while words:
            words = self.unwrap(words)
        if not self.found.command:
            raise SourceError("It names no management command.")

    def split_commands(self, text: str) -> list[list[Word]]:
        commands: list[list[Word]] = [[]]
        tokens = iter(split_script(text, self.variables).tokens)
        for token in tokens:
            if isinstance(token, Word):
                if token.runs_a_program:
                    raise SourceError(f"{show(token.text)} {token.unresolved_reason}; {_ADVICE}.")
                commands[-1].append(token)
            elif token in ("&&", ";"):
                commands.append([])
            elif "<" in token or ">" in token:
                self.redirect(token, next(tokens, ""))
            else:
                raise SourceError(f"{_OPERATOR_CAUSES.get(token, 'It has a subshell')}; {_ADVICE}.")
        return [words for words in commands if words] or [[]]

    def redirect(self, operator: str, target: Word | str) -> None:
        if not isinstance(target, Word):
            raise SourceError(f"No file follows {operator}.")
        if target.text == "/dev/null" or (operator.endswith("&") and target.text in "12-"):
            return
        if "<" in operator:
            raise SourceError(f"It reads its input from {show(target.text)}; {_ADVICE}.")
        if not (operator.endswith(">>") or operator.startswith("2") or _LOG.search(target.text)):
            raise SourceError(
                f"It saves its output as {show(target.text)}, which an entry would not write. "
                f"If that is only a log, remove the redirection; otherwise {_ADVICE}."
            )
        self.found.notes.append(f"Its output goes to the run's record, not {show(target.text)}.")

    def prepare(self, words: list[Word]) -> None:
        program, *rest = (word.text for word in words)
        if program == "cd" and len(rest) <= 1:
            self.found.folder = posixpath.join(self.found.folder, *rest)
        elif program in (".", "source") and len(rest) == 1 and rest[0].endswith("/activate"):
            return
        else:
            shown = show(" ".join((program, *rest)))
            raise SourceError(f"It runs {shown} first, and an entry runs one command; {_ADVICE}.")

    def unwrap(self, words: list[Word]) -> list[Word]:
        first, *rest = words
        program = posixpath.basename(first.text)
        if assignment := _ASSIGNMENT.fullmatch(first.text):
            self.set_variable(*assignment.groups())
            return rest
        if program in ("manage.py", "django-admin", "django-admin.py"):
            if program == "manage.py":
                folder = posixpath.join(self.found.folder, posixpath.dirname(first.text))
                self.found.folder = folder
            return self.management_command(rest)
        wrappers: dict[str, Callable[[list[Word]], list[Word]]] = {
            "flock": self.flock,
            "timeout": self.timeout,
            "nice": lambda words: self.niceness(words, "n:0123456789", "adjustment="),
            "ionice": lambda words: self.niceness(words, "c:n:t", "class= classdata= ignore"),
            **dict.fromkeys(("sh", "bash", "dash"), self.shell),
            **dict.fromkeys(("env", "exec", "nohup", "chronic"), list),
        }
        if wrapper := self.python if _PYTHON.fullmatch(program) else wrappers.get(program):
            return wrapper(rest)
        if program in ("uv", "poetry", "pipenv", "pdm") and rest and rest[0].text == "run":
            return rest[1:]
        first.literal()
        raise SourceError(f"It runs {show(first.text)}, not manage.py or django-admin; {_ADVICE}.")

    def set_variable(self, name: str, value: str) -> None:
        if name == "DJANGO_SETTINGS_MODULE":
            _require_own_settings(value)
        elif not HARMLESS_VARIABLES.fullmatch(name):
            raise SourceError(
                f"It sets {name} for this command alone, and entries share one environment; "
                "set it for runbeat and remove it from the line."
            )

    def python(self, words: list[Word]) -> list[Word]:
        rest = _options("python", words, "BEIOsuW:X:", "", until="-m")[1]
        if rest and rest[0].text == "-m":
            if [word.text for word in rest[1:2]] != ["django"]:
                raise SourceError(f"It runs a Python module other than django; {_ADVICE}.")
            return self.management_command(rest[2:])
        return rest

    def shell(self, words: list[Word]) -> list[Word]:
        options, rest = _options("the shell", words, "cel", "login")
        if "-c" not in options or len(rest) != 1:
            raise SourceError(f"It runs a shell script; {_ADVICE}.")
        self.read_script(rest[0].literal())
        return []

    def flock(self, words: list[Word]) -> list[Word]:
        long = (
            "nonblock nb wait= timeout= shared exclusive close no-fork conflict-exit-code= verbose"
        )
        options, rest = _options("flock", words, "nw:sxeoFE:", long)
        if len(rest) < 2 or self.found.lock:
            raise SourceError("An entry can stand for one flock, with a lock file and a command.")
        wait = next((options[key] for key in ("-w", "--wait", "--timeout") if key in options), None)
        if not options.keys() & {"-s", "--shared"}:
            self.found.lock = rest[0].text
            gives_up = wait == "0" or options.keys() & {"-n", "--nb", "--nonblock"}
            self.found.policies["overlap"] = (Overlap.SKIP if gives_up else Overlap.QUEUE).value
            if wait and not gives_up:
                self.found.policies["expires"] = f"{wait}s"
        if rest[1].text in ("-c", "--command"):
            return self.shell([Word("-c"), *rest[2:]])
        return rest[1:]

    def timeout(self, words: list[Word]) -> list[Word]:
        long = "kill-after= signal= foreground preserve-status verbose"
        rest = _options("timeout", words, "k:s:v", long)[1]
        if rest and (limit := rest[0].literal()).strip("0.smhd"):
            self.found.policies["timeout"] = limit if limit[-1].isalpha() else f"{limit}s"
        return rest[1:]

    def niceness(self, words: list[Word], short: str, long: str) -> list[Word]:
        self.found.notes.append("It runs at runbeat's own CPU and disk priority.")
        return _options("nice", words, short, long)[1]

    def management_command(self, words: list[Word]) -> list[Word]:
        given = iter([word.literal() for word in words])
        self.found.command = next(given, "")
        if self.found.command and not re.fullmatch(r"\w[\w-]*", self.found.command):
            raise SourceError(f"{show(self.found.command)} is not a management command's name.")
        for argument in given:
            option, equals, value = argument.partition("=")
            if option not in ("--settings", "--pythonpath"):
                self.found.args.append(argument)
                continue
            value = value if equals else next(given, "")
            if option == "--settings":
                _require_own_settings(value)
        return []


def _options(
    program: str, words: list[Word], short: str, long: str, until: str | None = None
) -> tuple[dict[str, str], list[Word]]:
    """Return a wrapper's own options, and the words after them."""
    texts = [word.text for word in words]
    own = texts[: texts.index(until)] if until and until in texts else texts
    try:
        options, rest = getopt.getopt(own, short, long.split())
    except getopt.GetoptError as error:
        raise SourceError(f"Cannot tell what {program} would do: {error}.") from None
    return dict(options), words[len(own) - len(rest) :]


def _require_own_settings(module: str) -> None:
    if module != os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise SourceError(
            f"It runs under the settings {show(module)}, and an entry runs under runbeat's; "
            "import it with those --settings, or remove them from the line."
        )
