"""Finds the one management command that a shell line runs, and how it runs it."""

import posixpath
import re
from dataclasses import dataclass

from django_periodic.core.wording import show
from django_periodic.importers.shell import Word, split_script
from django_periodic.importers.shell_commands import ADVICE, Command, Pipeline, parse_pipelines
from django_periodic.importers.shell_context import ASSIGNMENT, ShellContext, require_own_settings
from django_periodic.importers.shell_locks import read_flock
from django_periodic.importers.shell_options import read_options
from django_periodic.importers.shell_output import Streams, dropped_logs, pipe, redirect
from django_periodic.importers.shell_setup import is_cleanup, set_up
from django_periodic.importers.shell_wrappers import WRAPPERS
from django_periodic.importers.source import SourceError

_PYTHON = re.compile(r"(python|pypy)[0-9.]*")
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_DEEPEST_SHELL = 5
#: The programs in a `$(...)` that only look something up, so that nothing is lost with them.
_LOOKUP = re.compile(
    r"<|(\S*/)?(cat|e?grep|sed|awk|cut|tr|head|tail|date|pwd|dirname|hostname|id|whoami|which"
    r"|command -v|xargs( +-\S+)* *(<|$)"
    r"|(sudo +)?(docker|podman|kubectl|oc)\S*( +\S+)*? +(ps|get))(?![\w.-])"
)
_WHICH = re.compile(r"(?:\$\(|`)(?:which|command -v) +(\S+?)[)`]")


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """A management command and its arguments, with what its wrappers set up."""

    command: str
    args: list[str]
    context: ShellContext


def read_invocation(text: str, context: ShellContext) -> Invocation:
    reader = _InvocationReader(context)
    reader.read_script(Word(text), context.variables.get("SHELL") or "sh")
    if not reader.command:
        raise SourceError("It names no management command.")
    if logs := dropped_logs(reader.streams, reader.command, reader.args):
        shown = " or ".join(map(show, logs))
        context.notes.append(
            f"Its output is kept with each run and no longer goes to {shown}; anything that reads "
            "it there needs another source."
        )
    return Invocation(command=reader.command, args=reader.args, context=context)


class _InvocationReader:
    """Goes inwards through groups, shells and wrappers until it reaches the management command."""

    def __init__(self, context: ShellContext) -> None:
        self.context = context
        self.streams: Streams = {}
        self.shells: list[str] = []
        self.command = ""
        self.args: list[str] = []

    def read_script(self, script: Word, shell: str) -> None:
        self.shells.append(posixpath.basename(shell))
        if len(self.shells) > _DEEPEST_SHELL:
            raise SourceError(f"It nests more than {_DEEPEST_SHELL} shells.")
        tokens = split_script(script.text, self.context.variables, script.unresolved_parts).tokens
        self.read_pipelines(parse_pipelines(tokens))

    def read_pipelines(self, pipelines: list[Pipeline]) -> None:
        """Read the last pipeline as the command, and those before it as its set-up."""
        while len(pipelines) > 1 and is_cleanup(pipelines[-1]):
            pipelines = pipelines[:-1]
        if not pipelines:
            return
        *before, last = pipelines
        if last.operator == "||" or (before and before[-1].operator == "||"):
            raise SourceError(f"It runs a second program when the first fails; {ADVICE}.")
        self.read_setup(before)
        _require_foreground(last)
        command, *readers = last.commands
        self.streams = redirect(pipe(self.streams, readers), command.redirections)
        self.read_pipelines(command.group)
        words = _checked_words(command)
        while words:
            words = self.unwrap(words)

    def read_setup(self, pipelines: list[Pipeline]) -> None:
        remaining = iter(pipelines)
        for pipeline in remaining:
            _require_foreground(pipeline)
            command, *readers = pipeline.commands
            is_required = pipeline.operator == "&&"
            if pipeline.operator == "||":
                fallback = next(remaining).commands[0].text
                is_required = bool(re.fullmatch("exit( [0-9]+)?", fallback))
                if not is_required and fallback not in ("true", ":"):
                    raise SourceError(f"It runs a second program when the first fails; {ADVICE}.")
            words = _checked_words(command)
            if command.is_subshell:  # what it sets up ends with it
                inner = _InvocationReader(ShellContext(variables=self.context.variables))
                inner.shells = self.shells
                inner.read_setup(command.group)
            elif command.group:
                self.read_setup(command.group)
            elif words and _program(words[0]) == "flock" and words[-1].text.isdecimal():
                self.lock_stream(words[1:], is_required)
            elif not words or not set_up(self.context, words, self.shells[-1]):
                raise SourceError(
                    f"It runs {show(command.text)} first, and an entry runs one command; {ADVICE}."
                )
            dropped_logs(redirect(pipe({}, readers), command.redirections), "", [])

    def lock_stream(self, words: list[Word], is_required: bool) -> None:
        """Read the `flock 9` of `(flock 9 && ...) 9> file`."""
        streams = dict(self.streams)
        number = words[-1].text
        files = streams.pop(int(number), ()) if len(number) < 5 else ()
        if len(files) != 1:
            raise SourceError(f"Cannot tell which file flock locks as stream {number}.")
        lock, rest = read_flock(self.context, [*words[:-1], Word(files[0].name)])
        if rest or (lock.wait is not None and not is_required):
            raise SourceError(f"It goes on whether or not flock has the lock; {ADVICE}.")
        self.context.take_lock(lock)
        self.streams = streams

    def unwrap(self, words: list[Word]) -> list[Word]:
        """Read the first word, and return the words of any command that it runs."""
        first, *rest = words
        program = _program(first)
        if ASSIGNMENT.fullmatch(first.text):
            self.context.set_variable(first)
            return rest
        if program in ("manage.py", "django-admin", "django-admin.py"):
            if program == "manage.py" and not self.context.container:
                self.context.project = self.context.path(posixpath.dirname(first.text))
            return self.management_command(rest)
        if _PYTHON.fullmatch(program):
            return self.python(rest)
        if program in _SHELLS:
            return self.shell(program, rest)
        if program in WRAPPERS:
            return WRAPPERS[program](self.context, program, rest)
        if first.unresolved_parts and re.search("[$`)]", program):
            first.literal()
        raise SourceError(f"It runs {show(first.text)}, not manage.py or django-admin; {ADVICE}.")

    def python(self, words: list[Word]) -> list[Word]:
        texts = [word.text for word in words]
        end = texts.index("-m") if "-m" in texts else len(words)
        rest = read_options("python", words[:end], "BEIOsuW:X:").rest
        if rest or end == len(words):
            return rest + words[end:]
        if texts[end + 1 : end + 2] != ["django"]:
            raise SourceError(f"It runs a Python module other than django; {ADVICE}.")
        return self.management_command(words[end + 2 :])

    def shell(self, program: str, words: list[Word]) -> list[Word]:
        options = read_options(program, words, "ceiluxao:", "login noprofile norc")
        if not options.has("-c") or not options.rest:
            raise SourceError(f"It runs a shell script; {ADVICE}.")
        if len(options.rest) > 1:
            raise SourceError(
                f"{program} -c runs only {show(options.rest[0].text)}, and not the words after it; "
                "put the whole command in one pair of quotes."
            )
        if options.has("-l", "--login", "-i"):
            self.context.log_in()
        self.read_script(options.rest[0], program)
        return []

    def management_command(self, words: list[Word]) -> list[Word]:
        given = iter(words)
        self.command = next(given, Word()).literal()
        if self.command and not re.fullmatch(r"\w[\w-]*", self.command):
            raise SourceError(f"{show(self.command)} is not a management command's name.")
        for word in given:
            option, equals, value = word.text.partition("=")
            if option not in ("--settings", "--pythonpath"):
                self.args.append(word.literal())
                continue
            value = value if equals else next(given, Word()).text
            if option == "--settings":
                require_own_settings(value)
            else:
                self.context.notes.append(f"It imported from {show(value)}; runbeat must too.")
        return []


def _program(word: Word) -> str:
    found = _WHICH.fullmatch(word.text) if word.substitutions else None
    return posixpath.basename(found[1] if found else word.text)


def _require_foreground(pipeline: Pipeline) -> None:
    if pipeline.operator == "&":
        raise SourceError(
            "It starts a program in the background, and an entry waits for its command; if that "
            f"is no harm, remove the &. Otherwise {ADVICE}."
        )


def _checked_words(command: Command) -> list[Word]:
    """Return a command's words, or refuse one in which a `$(...)` may do work of its own."""
    for word in command.words:
        for substitution in word.substitutions:
            if not all(_LOOKUP.match(part.strip()) for part in _programs_in(substitution)):
                raise SourceError(
                    f"{show(word.text)} takes its value from another program; {ADVICE}."
                )
    return command.words


def _programs_in(substitution: str) -> list[str]:
    return re.split("[|;&]+", re.sub(r"""'[^']*'|"[^"]*"|2>&1""", "", substitution))
