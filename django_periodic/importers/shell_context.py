"""What the wrappers on a shell line set up around its command."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from django_periodic.core.wording import show
from django_periodic.importers.shell import Word
from django_periodic.importers.source import SourceError

#: Variables that say where programs are or how they print, not what they do.
HARMLESS_VARIABLES = re.compile(
    r"PATH|HOME|LANG|LC_\w+|VIRTUAL_ENV"
    r"|PYTHON(PATH|UNBUFFERED|IOENCODING|UTF8|WARNINGS|DONTWRITEBYTECODE)"
)
ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)")
#: The start of a path that does not depend on the current folder.
_ROOTED = ("/", "~", "$", "`")


@dataclass(frozen=True, kw_only=True)
class Lock:
    """A lock that `flock` takes."""

    path: str
    is_shared: bool = False
    #: The seconds after which it gives up, or None if it waits for ever.
    wait: float | None = None


@dataclass(kw_only=True)
class ShellContext:
    """The surroundings of a command. Each wrapper changes them on the way in."""

    #: The variables whose values are known.
    variables: Mapping[str, str]
    user: str = ""
    #: The folder that the line has changed to, if it has.
    folder: str = ""
    container: str = ""
    #: The folder of its manage.py, or else the one that it runs in on cron's machine.
    project: str = ""
    lock: Lock | None = None
    timeout: str = ""
    #: What a node must provide in place of the wrappers that are dropped.
    notes: list[str] = field(default_factory=list)

    def path(self, text: str) -> str:
        """Return a path as seen from where the line starts, with `$HOME` written as `~`."""
        text = re.sub(r"^\$HOME\b", "~", re.sub(r"\$\{(\w+)\}", r"$\1", text))
        return text if text.startswith(_ROOTED) else posixpath.join(self.folder, text)

    def change_folder(self, text: str) -> None:
        self.folder = self.path(text)
        if not self.container:
            self.project = self.folder

    def change_user(self, name: str, *, keeps_variables: bool) -> None:
        self.user = name
        if not keeps_variables:
            self.variables = {}

    def log_in(self) -> None:
        self.notes.append(
            "It ran in a login shell; give runbeat the variables that the user's profile sets."
        )

    def read_variables_from(self, source: str) -> None:
        self.notes.append(f"It took variables from {show(source)}; give runbeat the same ones.")

    def activate(self, environment: str) -> None:
        self.notes.append(
            f"It ran in the Python environment of {show(environment)}; start runbeat in one with "
            "the same packages."
        )

    def set_variable(self, word: Word) -> None:
        """Take in `NAME=value`, a bare name that is passed on, or `$(cat .env)` and its like."""
        if assignment := ASSIGNMENT.fullmatch(word.text):
            name, value = assignment.groups()
            if name == "DJANGO_SETTINGS_MODULE":
                require_own_settings(value)
                return
            if not HARMLESS_VARIABLES.fullmatch(name):
                raise SourceError(
                    f"It sets {name} for this command alone, and entries share one environment; "
                    "set it for runbeat and remove it from the line."
                )
        elif word.substitutions:
            self.read_variables_from(word.text)
            return
        else:
            name = word.literal()
        self.notes.append(f"It set {name}; set that for runbeat if the command needs it.")

    def take_lock(self, lock: Lock) -> None:
        if self.lock:
            raise SourceError("It takes two locks, and an entry can stand for one flock.")
        self.lock = lock

    def all_notes(self) -> list[str]:
        """Return the notes, after those on the container, user and folder that it ended up in."""
        notes = []
        if self.container:
            notes.append(
                f"It ran in the container {show(self.container)}; run runbeat with the same image, "
                "variables and volumes."
            )
        if self.user:
            notes.append(
                f"It ran as {show(self.user)}; runbeat's user needs the same access to files and "
                "databases."
            )
        if self.folder:
            notes.append(
                f"It ran in {show(self.folder)}; start runbeat there if the command uses relative "
                "paths."
            )
        return list(dict.fromkeys(notes + self.notes))


def require_own_settings(module: str) -> None:
    if module != os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise SourceError(
            f"It runs under the settings {show(module)}, and an entry runs under runbeat's; "
            "import it with those --settings, or remove them from the line."
        )
