"""Follows a command's output through redirections and pipes, and tells a log from a product.

A log can be dropped, because each run keeps its output. A product, such as the file in
`dumpdata > backup.json`, is the reason why the line exists.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django_periodic.core.wording import show
from django_periodic.importers.shell_commands import ADVICE, Command, Redirection
from django_periodic.importers.source import SourceError

_DEVICE = re.compile(r"/dev/(?!shm/|tcp/|udp/).+|/proc/.+/fd/[12]")
#: "log" as a word or the end of one, as in "joblog", but not in the words that only end like it.
_LOG_NAME = re.compile(
    r"(?<!cata)(?<!dia)(?<!back)(?<!change)(?<!ana)(?<!(?<![a-z])b)log(s|files?|ging)?(?![a-z])"
    r"|\.(out|err)$",
    re.IGNORECASE,
)
_DATA_NAME = re.compile(
    r"\.((nd|geo)?jsonl?|[ct]sv|xml|ya?ml|sql|dump|bak|html?|pdf|xlsx?|ics|rss|prom|py|dot|png|svg"
    r"|gz|bz2|xz|zip|tar)$",
    re.IGNORECASE,
)
#: The commands whose output is their result, unless they are told to write to a file.
_PRINTS_RESULT = re.compile(
    r"dumpdata|inspectdb|sql(flush|migrate|sequencereset)|generateschema|spectacular"
)
_OUTPUT_OPTION = re.compile(r"-o|--output|--file")
_MAY_PRINT_RESULT = re.compile(r"dump|export")
#: Django's own commands that print nothing but their progress.
_PRINTS_PROGRESS = re.compile(
    r"clearsessions|collectstatic|compilemessages|loaddata|migrate|remove_stale_contenttypes"
)
_SYSTEM_LOGGERS = ("logger", "systemd-cat")
_LOG_ROTATORS = ("rotatelogs", "cronolog")
#: The programs that pass their input on. `tee` also writes it to files, and `ts` adds the time.
_COPIERS = ("tee", "ts", "cat")


@dataclass(frozen=True)
class Destination:
    """A file or a logging program that a stream leads to."""

    name: str
    is_appended: bool = False
    is_program: bool = False


#: The destinations of each open stream. Output that is discarded or left to cron has none.
Streams = Mapping[int, tuple[Destination, ...]]


def redirect(streams: Streams, redirections: Sequence[Redirection]) -> Streams:
    """Return the streams as they are after these redirections."""
    result = dict(streams)
    for each in redirections:
        name = each.target.text
        if each.operator.endswith("&") and re.fullmatch("[0-9]{1,4}|-", name):
            result[each.stream] = () if name == "-" else result.get(int(name), ())
        elif name != "/dev/null" and each.stream < 3 and (each.stream == 0 or "<" in each.operator):
            raise SourceError(f"It reads its input from {show(name)}; {ADVICE}.")
        else:
            is_both = "&" in each.operator
            destinations = _file(name, each.operator.endswith(">>"), result)
            result |= dict.fromkeys((1, 2) if is_both else (each.stream,), destinations)
    return result


def _file(name: str, is_appended: bool, streams: Streams) -> tuple[Destination, ...]:
    same = streams.get({"/dev/stdout": 1, "/dev/stderr": 2}.get(name, -1))
    return same or (() if name == "/dev/null" else (Destination(name, is_appended),))


def pipe(streams: Streams, readers: Sequence[Command]) -> Streams:
    """Return the streams of a command that is piped into `readers`, which may only keep a log."""
    output = streams.get(1, ())
    for reader in reversed(readers):
        own = redirect({**streams, 1: output}, reader.redirections)
        path, *rest = [word.text for word in reader.words] or [reader.text]
        program = posixpath.basename(path)
        operands = [text for text in rest if not text.startswith("-")]
        if program in (*_SYSTEM_LOGGERS, *_LOG_ROTATORS):
            output = (Destination(program, is_program=True),)
        elif program not in _COPIERS or (program == "cat" and operands):
            raise SourceError(f"It pipes its output into {show(path)}; {ADVICE}.")
        else:
            output = own[1]
            is_appended = any(re.fullmatch(r"-[ip]*a[ip]*|--append", text) for text in rest)
            for name in operands if program == "tee" else ():
                output += _file(name, is_appended, own)
    return {**streams, 1: output}


def dropped_logs(streams: Streams, command: str, args: Sequence[str]) -> list[str]:
    """Return the logs that a command's streams lead to, or refuse an output that is not a log."""
    errors = streams.get(2, ())
    names = []
    for stream, destinations in sorted(streams.items()):
        for each in destinations:
            has_errors = each in errors
            if stream > 2 and not has_errors and each not in streams.get(1, ()):
                raise SourceError(f"It opens {show(each.name)} as stream {stream}; {ADVICE}.")
            if stream == 1 and not _is_log(each, has_errors, command, args):
                raise SourceError(
                    f"It saves its output as {show(each.name)}, which an entry would not write. "
                    f"If that is only a log, remove it from the line; otherwise {ADVICE}."
                )
            names.append(each.name)
    return list(dict.fromkeys(names))


def _is_log(output: Destination, has_errors: bool, command: str, args: Sequence[str]) -> bool:
    if output.is_program or _DEVICE.fullmatch(output.name):
        return True
    if _PRINTS_RESULT.fullmatch(command) and not any(map(_OUTPUT_OPTION.match, args)):
        return False
    is_named_log = bool(_LOG_NAME.search(output.name))
    if _DATA_NAME.search(output.name):
        return is_named_log and (output.is_appended or has_errors)  # a structured log
    if is_named_log or output.is_appended or _PRINTS_PROGRESS.fullmatch(command):
        return True
    return has_errors and not _MAY_PRINT_RESULT.search(command)
