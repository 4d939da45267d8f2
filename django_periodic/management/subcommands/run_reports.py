"""Formats a run as JSON and as text."""

from collections.abc import Iterator
from typing import Any

from django_periodic.core.times import local_time
from django_periodic.management.subcommands.terminal import seconds
from django_periodic.models import Run

SUMMARY_FIELDS = (
    *("id", "entry_name", "job", "trigger", "status", "attempt", "scheduled_for", "covers_until"),
    *("due_at", "started_at", "finished_at", "node", "reason"),
)


def summary(run: Run) -> dict[str, Any]:
    spans = {"lateness": run.lateness, "duration": run.duration}
    return {name: getattr(run, name) for name in SUMMARY_FIELDS} | {
        name: None if span is None else span.total_seconds() for name, span in spans.items()
    }


def details(run: Run) -> dict[str, Any]:
    names = ("args", "kwargs", "output", "error", "result")
    return summary(run) | {name: getattr(run, name) for name in names}


def outcome_lines(run: Run) -> Iterator[str]:
    for text in (run.output, run.error):
        if text:
            yield from text.replace("\r\n", "\n").rstrip("\n").expandtabs().split("\n")
    if run.result is not None:
        yield f"Result: {run.result!r}"
    took = f" in {seconds(run.duration)}" if run.duration is not None else ""
    yield f"Run {run.pk}, attempt {run.attempt}: {run.status}{took}. {run.reason}".rstrip()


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
    }
    yield from (f"{label:<10} {value}" for label, value in facts.items())
    yield ""
    yield from outcome_lines(run)
