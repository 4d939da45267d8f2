"""Lays out an entry's recent run durations as an SVG bar chart."""

from datetime import timedelta
from typing import Any

from django_periodic.admin.display import duration_text, percent, status_label, time_text
from django_periodic.models import Run

CHART_LENGTH = 40
#: So that a run which took no time, or never started, can still be seen and clicked.
_LEAST_HEIGHT = 0.05


def run_label(run: Run) -> str:
    parts = [status_label(run), time_text(run.scheduled_for)]
    return " · ".join(parts if run.duration is None else [*parts, duration_text(run.duration)])


def duration_chart(runs: list[Run]) -> dict[str, Any] | None:
    if not runs:
        return None
    durations = sorted(run.duration for run in runs if run.duration is not None)
    scale = max([*durations, timedelta(milliseconds=1)])
    bars = []
    for place, run in enumerate(runs, CHART_LENGTH - len(runs)):
        height = max((run.duration or timedelta()) / scale, _LEAST_HEIGHT)
        bars.append(
            {
                "run": run,
                "label": run_label(run),
                "x": percent(place / CHART_LENGTH),
                "y": percent(1 - height),
                "height": percent(height),
            }
        )
    return {
        "bars": bars,
        "width": percent(0.8 / CHART_LENGTH),
        "longest": duration_text(durations[-1]) if durations else "",
        "median": duration_text(durations[len(durations) // 2]) if durations else "",
    }
