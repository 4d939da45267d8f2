"""Prints a run's output and progress while it is under way."""

from django.core.management.base import OutputWrapper

from django_periodic.core.payloads import is_cut
from django_periodic.management.subcommands import run_reports
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Run

#: How much of the new text's start is looked for in the old, to find where the two overlap.
_ANCHOR = 64


class Follower:
    """Shows each line of one run's output once, and its progress on standard error."""

    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper) -> None:
        self._stdout, self._stderr = stdout, stderr
        self._seen = self._unended_line = ""
        self._progress: object = None

    def show(self, run: Run) -> None:
        if (added := _added(self._seen, run.output)) is None:
            added = f"\n[Some output is left out: only the last 64 KB are kept.]\n{run.output}"
        text, self._seen = self._unended_line + added, run.output
        end = len(text) if run.is_finished else text.rfind("\n") + 1
        write_lines(self._stdout, run_reports.text_lines(text[:end]))
        self._stdout.flush()
        self._unended_line = text[end:]
        if run.progress != self._progress and (progress := run_reports.progress_text(run)):
            write_lines(self._stderr, [f"Progress: {progress}"])
        self._progress = run.progress


def _added(old: str, new: str) -> str | None:
    """Return what has been written since `old`, or None if the kept end has moved past it."""
    if not old and is_cut(new):
        return None
    if new.startswith(old):
        return new[len(old) :]
    if not is_cut(new):  # a worker has started the task again
        return new
    start = -1
    while (start := old.find(new[:_ANCHOR], start + 1)) >= 0:
        if new.startswith(old[start:]):
            return new[len(old) - start :]
    return None
