"""The programs that run another command, such as `sudo`, `flock` and `docker exec`.

Each function records in the context what its program sets up, and returns the words of the command
that the program runs.
"""

import re
from collections.abc import Callable
from functools import partial

from django_periodic.core.wording import show
from django_periodic.importers.shell import Word
from django_periodic.importers.shell_commands import ADVICE
from django_periodic.importers.shell_context import ShellContext
from django_periodic.importers.shell_locks import read_flock
from django_periodic.importers.shell_options import Options, read_options
from django_periodic.importers.source import SourceError

Wrapper = Callable[[ShellContext, str, list[Word]], list[Word]]

_PRIORITY = "It ran at another CPU or disk priority; it now has runbeat's own."
_QUIET = "It printed only when it failed; now each run keeps its output, and failures mail ADMINS."


def _plain(
    context: ShellContext,
    program: str,
    words: list[Word],
    short: str = "",
    long: str = "",
    note: str = "",
) -> list[Word]:
    """Skip a program whose options do not matter to an entry."""
    if note:
        context.notes.append(note)
    return read_options(program, words, short, long).rest


def _in_shell(shell: str, script: list[Word]) -> list[Word]:
    return [Word(shell), Word("-c"), *script]


def _flock(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    lock, rest = read_flock(context, words)
    context.take_lock(lock)
    if rest and rest[0].text in ("-c", "--command"):
        return _in_shell(context.variables.get("SHELL") or "sh", rest[1:])
    return rest


def _timeout(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    long = "kill-after= signal= foreground preserve-status verbose"
    rest = read_options(program, words, "k:s:v", long).rest
    if rest and (limit := rest[0].literal()).strip("0.smhd"):
        context.timeout = limit if limit[-1].isalpha() else f"{limit}s"
    return rest[1:]


def _env(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    options = read_options(program, words, "C:", "chdir=")
    if folder := options.last("-C", "--chdir"):
        context.change_folder(folder)
    rest = options.rest
    while rest and is_variable_list(rest[0]):
        context.set_variable(rest[0])
        rest = rest[1:]
    return rest


def is_variable_list(word: Word) -> bool:
    """Whether a word is `$(cat .env | xargs)`, or another way to print a file of variables."""
    return any(
        re.match(r"(\S*/)?(cat|e?grep|sed|xargs)\b|<", command)
        and word.text.startswith(("$(", "`"))
        for command in word.substitutions
    )


def _envdir(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    if words:
        context.read_variables_from(words[0].text)
    return words[1:]


def _dotenv(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    options = read_options(program, words, "f:", "file=")
    context.read_variables_from(options.last("-f", "--file") or ".env")
    return read_options(program, _after("run", program, options.rest), "", "override").rest


def _environment_run(
    context: ShellContext, program: str, words: list[Word], short: str = "", long: str = ""
) -> list[Word]:
    """Read `uv run` and its like, which take options both before and after `run`."""
    before = read_options(program, words, short, long)
    after = read_options(program, _after("run", program, before.rest), short, long)
    context.activate(f"{program} run")
    for options in (before, after):
        if folder := options.last("-C", "--directory", "--cwd"):
            context.change_folder(folder)
        for file in options.values("--env-file"):
            context.read_variables_from(file.text)
    if program == "pipenv":
        context.notes.append("pipenv loads .env if there is one; give runbeat its variables.")
    return after.rest


def _after(subcommand: str, program: str, words: list[Word]) -> list[Word]:
    if not words or words[0].text != subcommand:
        given = " ".join([program, *(word.text for word in words[:1])])
        raise SourceError(
            f"It runs {show(given)}, and an entry can stand only for '{program} {subcommand}'; "
            f"{ADVICE}."
        )
    return words[1:]


def _sudo(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    long = "user= group= chdir= set-home preserve-env non-interactive login shell"
    options = read_options(program, words, "u:g:D:HEnis", long)
    keeps_variables = any(not value.text for value in options.values("-E", "--preserve-env"))
    context.change_user(options.last("-u", "--user") or "root", keeps_variables=keeps_variables)
    if options.has("-i", "--login"):
        _log_in(context)
    if options.has("-i", "--login", "-s", "--shell"):  # its shell expands even a quoted variable
        for word in options.rest:
            if not word.unresolved_reason and (variable := re.search(r"\$\w+", word.text)):
                word.add_unresolved(variable[0])
    if folder := options.last("-D", "--chdir"):
        context.change_folder(folder)
    return options.rest


def _su(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    """Read `su`, and `runuser`, which also has a form like `sudo -u`."""
    long = "command= session-command= shell= group= supp-group= login preserve-environment"
    short = "c:s:g:G:lmp"
    if program == "runuser":
        short, long = f"{short}u:", f"{long} user="
    options = read_options(program, words, short, long, anywhere=True)
    if user := options.last("-u", "--user"):
        context.change_user(user, keeps_variables=True)
        return options.rest
    names = [word.text for word in options.rest if word.text != "-"]
    script = options.values("-c", "--command", "--session-command")
    if not script or len(names) > 1:
        raise SourceError(
            f"Cannot tell what {program} would run; give it one user, and one quoted command "
            "after -c."
        )
    is_login = options.has("-l", "--login") or len(names) < len(options.rest)
    context.change_user(names[0] if names else "root", keeps_variables=not is_login)
    if is_login:
        _log_in(context)
    return _in_shell(options.last("-s", "--shell") or "bash", script[-1:])


def _log_in(context: ShellContext) -> None:
    context.log_in()
    context.change_folder(f"~{context.user}")


def _user_then_command(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    if words:
        context.change_user(words[0].text, keeps_variables=True)
    return words[1:]


def _docker(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    rest = read_options(program, words, "c:H:l:", "context= host= config= log-level=").rest
    first = rest[0].text if rest else ""
    if first == "compose":
        return _compose(context, f"{program} compose", rest[1:])
    long = "user= workdir= env= env-file= detach interactive tty privileged"
    rest = _after("exec", program, rest[first == "container" :])
    options = read_options(f"{program} exec", rest, "u:w:e:dit", long)
    if program == "docker" and options.has("-i", "--interactive") and options.has("-t", "--tty"):
        context.notes.append(
            "docker exec -it fails without a terminal, so this line may never have run."
        )
    return _enter_container(context, options)


def _compose(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    long = "file= project-name= project-directory= env-file= profile= ansi= no-ansi compatibility"
    rest = read_options(program, words, "f:p:", long).rest
    long = "user= workdir= env= detach interactive tty no-TTY no-tty"
    if rest and rest[0].text == "run":
        context.notes.append(
            "Each run had a new container; runbeat needs whatever its entrypoint sets up."
        )
        rest, long = rest[1:], f"{long} rm no-deps name= remove-orphans quiet-pull"
    else:
        rest, long = _after("exec", program, rest), f"{long} index= privileged"
    return _enter_container(context, read_options(program, rest, "u:w:e:ditT", long))


def _kubectl(context: ShellContext, program: str, words: list[Word]) -> list[Word]:
    long = "namespace= container= context= cluster= kubeconfig= request-timeout= stdin tty quiet"
    options = read_options(program, words, "n:c:itq", long, anywhere=True)
    return _enter_container(context, Options([], _after("exec", program, options.rest)))


def _enter_container(context: ShellContext, options: Options) -> list[Word]:
    """Leave the user, folder and variables of cron's machine for those of a container."""
    if not options.rest:
        return []
    context.container, context.folder = options.rest[0].text, options.last("-w", "--workdir")
    context.change_user(options.last("-u", "--user"), keeps_variables=False)
    for variable in options.values("-e", "--env"):
        context.set_variable(variable)
    for file in options.values("--env-file"):
        context.read_variables_from(file.text)
    return options.rest[1:]


WRAPPERS: dict[str, Wrapper] = {
    "flock": _flock,
    "timeout": _timeout,
    # Another user.
    **dict.fromkeys(("sudo", "doas"), _sudo),
    **dict.fromkeys(("su", "runuser"), _su),
    **dict.fromkeys(("gosu", "su-exec", "setuidgid"), _user_then_command),
    # A container.
    **dict.fromkeys(("docker", "podman", "nerdctl"), _docker),
    **dict.fromkeys(("docker-compose", "podman-compose"), _compose),
    **dict.fromkeys(("kubectl", "oc"), _kubectl),
    # Variables and Python environments.
    "env": _env,
    "envdir": _envdir,
    "dotenv": _dotenv,
    "uv": partial(
        _environment_run,
        short="q",
        long="directory= project= env-file= frozen locked no-sync no-dev offline quiet",
    ),
    "poetry": partial(_environment_run, short="C:P:q", long="directory= project= quiet"),
    "conda": partial(
        _environment_run, short="n:p:", long="name= prefix= cwd= no-capture-output live-stream"
    ),
    **dict.fromkeys(("pipenv", "pdm"), _environment_run),
    # Programs that change nothing about what the command does.
    "nice": partial(_plain, short="n:0123456789", long="adjustment=", note=_PRIORITY),
    "ionice": partial(_plain, short="c:n:t", long="class= classdata= ignore", note=_PRIORITY),
    **dict.fromkeys(("chronic", "cronic"), partial(_plain, note=_QUIET)),
    "stdbuf": partial(_plain, short="i:o:e:"),
    "time": partial(_plain, short="pv"),
    **dict.fromkeys(("exec", "nohup"), _plain),
}
