"""Reads `flock`, and turns the locks of a crontab's lines into overlap policies and keys."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import Template
from typing import Any

from django_periodic.core.concurrency import storable_key
from django_periodic.core.policies import Overlap
from django_periodic.core.wording import show
from django_periodic.importers.shell import Word, split_script
from django_periodic.importers.shell_context import Lock, ShellContext
from django_periodic.importers.shell_options import read_options
from django_periodic.importers.source import Candidate, ImportProblem, SourceError

#: The limit of a run that takes a shared lock. The lowest limit among the runs under way applies,
#: so such runs go together, but never beside one that takes the lock exclusively.
_SHARED_LIMIT = 1000
#: How long a run waits for a key where `flock -n` did not wait. `expires` cannot be zero, and it
#: must leave a run time to start.
_SHORTEST_EXPIRY = "60s"
_DEEPEST_SCRIPT = 5
_LINKED_FOLDERS = {"/var/run/": "/run/", "/var/lock/": "/run/lock/"}


@dataclass(frozen=True)
class LockHolder:
    """A line that takes a lock. It has no candidate if it stays in cron."""

    where: str
    lock: Lock
    candidate: Candidate | None = None


def read_flock(context: ShellContext, words: list[Word]) -> tuple[Lock, list[Word]]:
    """Return the lock that flock's arguments name, and the words after it."""
    long = (
        "nonblocking nb wait= timeout= shared exclusive close no-fork conflict-exit-code= verbose"
    )
    options = read_options("flock", words, "nw:sxeoFE:", long)
    if not options.rest:
        raise SourceError("flock needs a lock file and a command.")
    file, *rest = options.rest
    if file.substitutions:
        file.literal()
    wait = "0" if options.has("-n", "--nb", "--nonblocking") else None
    wait = wait or options.last("-w", "--wait", "--timeout")
    if wait and not re.fullmatch(r"[0-9]{1,8}\.?[0-9]*|\.[0-9]+", wait):
        raise SourceError(f"flock waits for {show(wait)}, which is not a number of seconds.")
    modes = [name for name, _ in options.given if re.fullmatch("-[sxe]|--shared|--exclusive", name)]
    is_shared = modes[-1:] in (["-s"], ["--shared"])
    path = _lock_path(context, file.text)
    return Lock(path=path, is_shared=is_shared, wait=float(wait) if wait else None), rest


def _lock_path(context: ShellContext, text: str) -> str:
    """Return one spelling for all the ways to write a path. Cron starts a line in its home."""
    path = context.path(text)
    if not path.startswith(("/", "~", "$")):
        path = f"~/{path}"
    if path.partition("/")[0] == "~":
        path = context.variables.get("HOME", f"~{context.user}") + path[1:]
    path = re.sub("^//", "/", posixpath.normpath(path))
    for link, folder in _LINKED_FOLDERS.items():
        if path.startswith(link):
            return folder + path.removeprefix(link)
    return path


def mentioned_locks(text: str, context: ShellContext, depth: int = 0) -> Iterator[Lock]:
    """Yield the locks of a line that cannot be imported, however little else can be read of it."""
    try:
        tokens = split_script(text, context.variables).tokens
    except SourceError:
        expanded = Template(text).safe_substitute(context.variables)
        tokens = [Word(word) for word in re.findall(r"""[^\s'"();&|<>]+""", expanded)]
    for index, token in enumerate(tokens):
        if not isinstance(token, Word):
            continue
        if (program := posixpath.basename(token.text)) in ("cd", "flock"):
            following = takewhile(lambda each: isinstance(each, Word), tokens[index + 1 :])
            words = [word for word in following if isinstance(word, Word)]
            if program == "cd":
                context.change_folder(words[0].text if words else "~")
                continue
            for position, word in enumerate(words):  # as in `(flock 9; ...) 9> file`
                opened = word.text.isdecimal() and re.search(
                    rf"\b{word.text}[<>]+\s*['\"]?([^\s'\";&|)]+)", text
                )
                if opened:
                    words[position] = Word(Template(opened[1]).safe_substitute(context.variables))
            with suppress(SourceError):
                yield read_flock(context, words)[0]
        elif "flock" in token.text and token.text != text and depth < _DEEPEST_SCRIPT:
            yield from mentioned_locks(token.text, context, depth + 1)


def overlap_policies(lock: Lock | None) -> dict[str, Any]:
    """Return the policies with which an entry keeps its own runs apart as this lock did."""
    if lock is None or lock.is_shared:
        return {"overlap": Overlap.ALLOW.value}
    if lock.wait == 0:
        return {"overlap": Overlap.SKIP.value}
    return {"overlap": Overlap.QUEUE.value} | _expiry(lock)


def _expiry(lock: Lock) -> dict[str, Any]:
    return {} if lock.wait is None else {"expires": lock.wait or _SHORTEST_EXPIRY}


def share_locks(holders: Sequence[LockHolder]) -> list[ImportProblem]:
    """Give the lines that share a lock one concurrency key, and report those that lose it."""
    by_path: dict[str, list[LockHolder]] = defaultdict(list)
    for holder in holders:
        by_path[holder.lock.path].append(holder)
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in by_path:
        by_name[posixpath.basename(path)].append(path)
    problems = []
    for path, group in by_path.items():
        similar = (other for other in by_name[posixpath.basename(path)] if _may_be(path, other))
        if other := next(similar, None):
            cause = (
                f"Cannot tell whether its lock {show(path)} is {show(other)}, which "
                f"{by_path[other][0].where} takes; write both paths in full."
            )
        else:
            cause = _share(path, group)
        problems += [ImportProblem(each.where, cause) for each in group if cause and each.candidate]
    return problems


def _may_be(one: str, other: str) -> bool:
    """Whether two paths could be one file, because one starts with a home or a variable."""
    return one != other and any(
        not first.startswith("/") and second.endswith("/" + first.partition("/")[2])
        for first, second in ((one, other), (other, one))
    )


def _share(path: str, group: list[LockHolder]) -> str:
    """Set the key of the lines that take one lock, or return the reason why they would lose it."""
    is_contended = len(group) > 1 and not all(each.lock.is_shared for each in group)
    if is_contended and (staying := next((each for each in group if not each.candidate), None)):
        return (
            f"It shares the lock {show(path)} with {staying.where}, which stays in cron, so an "
            "entry would lose the lock and could run beside that line. Leave both in cron, or take "
            "the lock inside the command and remove flock from this line."
        )
    key = storable_key("flock:" + re.sub("[{}]", "_", path))  # a brace would name a parameter
    for holder in group:
        if not (candidate := holder.candidate):
            continue
        kept = "keeps only its own runs apart"
        if is_contended:
            candidate.fields |= {"concurrency_key": key} | _expiry(holder.lock)
            if holder.lock.is_shared:
                candidate.fields["concurrency"] = _SHARED_LIMIT
            others = [each.where for each in group[:4] if each is not holder][:3]
            more = f" and {len(group) - 4:,} more" if len(group) > 4 else ""
            kept = f"shares a concurrency key with {', '.join(others)}{more}"
        elif holder.lock.is_shared:
            kept = "waits for nothing"
        candidate.notes.append(
            f"It {kept}, in place of the lock {show(path)}. A program that still takes that lock "
            "can run beside it."
        )
        if is_contended and holder.lock.wait == 0:
            candidate.notes.append(
                f"It waits up to {_SHORTEST_EXPIRY} for the key and then expires, where flock gave "
                "up at once."
            )
    return ""
