"""Formats a run as JSON and as text."""

from collections.abc import Iterator
from datetime import timedelta
from math import ceil
from typing import Any

from django_periodic.core.activity import describe_progress, stored_progress
from django_periodic.core.payloads import from_whole_line, is_cut
from django_periodic.core.tags import tag
from django_periodic.core.times import local_time
from django_periodic.management.subcommands.terminal import seconds
from django_periodic.models import Run
from django_periodic.models.run_notes import notes_on
from django_periodic.schedules import format_duration

SUMMARY_FIELDS = (
    *("id", "entry_name", "job", "trigger", "status", "attempt", "scheduled_for", "covers_until"),
    *("due_at", "started_at", "finished_at", "node", "reason"),
)


def summary(run: Run) -> dict[str, Any]:
    spans = {"lateness": run.lateness, "duration": run.duration}
    stored = {name: getattr(run, name) for name in SUMMARY_FIELDS}
    return (
        stored
        | {"cut_off": run.is_cut_off}
        | {name: None if span is None else span.total_seconds() for name, span in spans.items()}
    )


def details(run: Run) -> dict[str, Any]:
    names = ("output", "error", "result", "key", "progress")
    tagged = {name: tag(getattr(run, name)) for name in ("args", "kwargs", "cursor")}
    return summary(run) | tagged | {name: getattr(run, name) for name in names}


def text_lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").expandtabs().split("\n") if text else []


def _kept_lines(stored: str) -> list[str]:
    note = ["[The start is left out: only the last 64 KB are kept.]"] if is_cut(stored) else []
    return [*note, *text_lines(from_whole_line(stored))]


def progress_text(run: Run) -> str:
    if (progress := stored_progress(run.progress)) is None:
        return ""
    left = run.time_left and format_duration(timedelta(seconds=ceil(run.time_left.total_seconds())))
    return describe_progress(progress) + (f", about {left} left" if left else "")


def outcome_lines(run: Run) -> Iterator[str]:
    """Yield the lines that follow a run's output."""
    yield from _kept_lines(run.error)
    if run.result is not None:
        yield f"Result: {run.result!r}"
    took = f" in {seconds(run.duration)}" if run.duration is not None else ""
    yield f"Run {run.pk}, attempt {run.attempt}: {run.shown_status}{took}. {run.reason}".rstrip()
    yield from notes_on(run)


def detail_lines(run: Run) -> Iterator[str]:
    facts = {
        "Entry": run.entry_name or "-",
        "Job": run.job,
        "Arguments": f"{run.args!r} {run.kwargs!r}",
        "Trigger": run.trigger,
        "Scheduled": local_time(run.scheduled_for),
        "Started": local_time(run.started_at),
        "Late by": seconds(run.lateness),
        "Node": run.node or "-",
        "Key": run.key,
        "Progress": progress_text(run),
        "Cursor": None if run.cursor is None else repr(run.cursor),
    }
    yield from (f"{label:<10} {value}" for label, value in facts.items() if value)
    yield ""
    yield from _kept_lines(run.output)
    yield from outcome_lines(run)
