"""The commands that only set up a shell for the next one, such as `cd`, `source` and `export`."""

import re

from django_periodic.core.wording import show
from django_periodic.importers.shell import Word
from django_periodic.importers.shell_commands import Pipeline
from django_periodic.importers.shell_context import ASSIGNMENT, ShellContext
from django_periodic.importers.shell_wrappers import is_variable_list

_SET = re.compile(r"set( [-+][aeuvx]+| [-+][aeuvx]*o (allexport|errexit|nounset|pipefail|xtrace))+")
_ACTIVATE = re.compile(r"(workon|(conda|mamba|micromamba|pyenv) activate) \S+")
_CLEANUP = re.compile(rf"(conda )?deactivate|cd( \S+)?|{_SET.pattern}")


def set_up(context: ShellContext, words: list[Word], shell: str) -> bool:
    """Record what a set-up command does. Return False if it is some other command."""
    program, *rest = (word.text for word in words)
    text = " ".join((program, *rest))
    if program == "cd" and len(rest) <= 1:
        context.change_folder(rest[0] if rest else "~")
    elif program in (".", "source") and rest:
        _source(context, rest[0])
        if program == "source" and shell in ("sh", "dash"):
            context.notes.append(
                "It used 'source' without SHELL=/bin/bash. That fails where sh is dash, as on "
                "Debian and Ubuntu, so check that this line has been running."
            )
    elif program == "export" or (program == "eval" and all(map(is_variable_list, words[1:]))):
        for word in words[1:]:
            context.set_variable(word)
    elif all(ASSIGNMENT.fullmatch(word.text) for word in words):
        for word in words:
            context.set_variable(word)
    elif _ACTIVATE.fullmatch(text):
        context.activate(text)
    elif program == "umask" and len(rest) == 1:
        context.notes.append(f"It set the umask {show(rest[0])}; start runbeat with the same.")
    else:
        return bool(_SET.fullmatch(text))
    return True


def _source(context: ShellContext, file: str) -> None:
    if file.rpartition("/")[2] == "activate":
        context.activate(file)
    else:
        context.notes.append(
            f"It sourced {show(file)}, which an entry does not; give runbeat the variables that "
            "the file sets, and check that it does nothing else that the command needs."
        )


def is_cleanup(pipeline: Pipeline) -> bool:
    """Whether it only undoes a set-up, so that it has no effect at the end of a line."""
    command, *readers = pipeline.commands
    is_plain = not (readers or command.redirections or any(w.substitutions for w in command.words))
    return is_plain and bool(_CLEANUP.fullmatch(command.text)) and not command.group
