"""Builds the timeline: the entries that start in each quarter hour, 24 hours back and ahead.

It counts entries, not runs, so that one job on `every 5s` does not hide the rest.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_periodic import clock
from django_periodic.admin.display import in_zone, percent, time_text
from django_periodic.core.statuses import FAILURES, Status
from django_periodic.core.times import default_timezone
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.errors import PeriodicError
from django_periodic.models import Run
from django_periodic.models.readable import Readable
from django_periodic.models.routing import primary
from django_periodic.schedules import parse_schedule

MOST_RUNS = 10_000
MOST_ENTRIES = 1000
#: Occurrences worked out for one page, whatever the schedules.
MOST_STEPS = 10_000

_SLOT = timedelta(minutes=15)
_SLOTS_A_DAY = 96
_SLOTS = 2 * _SLOTS_A_DAY + 1
_MOST_LANES = 12
_NAMES_SHOWN = 6
_NEVER_STARTED = (Status.SKIPPED, Status.EXPIRED, Status.REVOKED)
#: What a mark can show, least pressing first.
_PLANNED, _RAN, _FAILED = _KINDS = ("planned", "succeeded", "failed")


class _TimelineBuilder:
    """Collects past and future starts into 15-minute slots, and lays them out for an SVG."""

    def __init__(self) -> None:
        self.now = clock.now()
        this_slot = self.now.replace(minute=self.now.minute // 15 * 15, second=0, microsecond=0)
        self.start = this_slot - _SLOTS_A_DAY * _SLOT
        self.end = self.start + _SLOTS * _SLOT
        self.slots: dict[int, dict[str, str]] = defaultdict(dict)
        self.keys: dict[str, int] = {}
        self.caveats: list[str] = []

    def slot_of(self, instant: datetime) -> int:
        return (instant - self.start) // _SLOT

    def mark(self, slot: int, name: str, kind: str) -> None:
        if 0 <= slot < _SLOTS:
            marks = self.slots[slot]
            marks[name] = max(marks.get(name, kind), kind, key=_KINDS.index)

    def add_past(self) -> None:
        columns = ("entry_name", "job", "status", "started_at", Readable("finished_at"))
        runs = Run.objects.using(primary()).values_list(*columns)
        ended = list(runs.filter(finished_at__gte=self.start).order_by("-finished_at")[:MOST_RUNS])
        under_way = runs.filter(status=Status.RUNNING)[:MOST_ENTRIES]
        for entry_name, job, status, started_at, finished_at in [*ended, *under_way]:
            if started_at or (finished_at and status not in _NEVER_STARTED):
                kind = _FAILED if status in FAILURES else _RAN
                self.mark(self.slot_of(started_at or finished_at), entry_name or job, kind)
        if len(ended) == MOST_RUNS:
            text = _("The past is a sample: the newest %(count)s runs, back to %(time)s.")
            self.caveats.append(
                text % {"count": f"{MOST_RUNS:,}", "time": time_text(ended[-1][-1])}
            )

    def add_future(self, entries: Any) -> None:
        columns = ("pk", "name", "schedule", "timezone", "starts_at", "ends_at", "delay_ms")
        active = entries.filter(enabled=True, retired=False).values_list(*columns)
        planned = active.filter(next_run_at__lt=self.end).order_by("next_run_at")
        edited = active.filter(needs_planning=True)
        rows = list(
            {row[0]: row for q in (planned, edited) for row in q[: MOST_ENTRIES + 1]}.values()
        )
        slots_by_timing: dict[tuple[Any, ...], list[int]] = {}
        steps = drawn = 0
        for key, name, *rest in rows[:MOST_ENTRIES]:
            if (timing := tuple(rest)) not in slots_by_timing:
                if steps >= MOST_STEPS:
                    continue
                slots_by_timing[timing] = list(self._slots_ahead(*timing))
                steps += len(slots_by_timing[timing]) + 1
            drawn += 1
            self.keys[name] = key
            for slot in slots_by_timing[timing]:
                self.mark(slot, name, _PLANNED)
        if drawn < len(rows):
            text = _("The future is a sample: %(count)s of the entries that are due soonest.")
            self.caveats.append(text % {"count": f"{drawn:,}"})

    def _slots_ahead(
        self, text: str, zone: str, starts_at: Any, ends_at: Any, delay_ms: int
    ) -> Iterator[int]:
        """Yield each future slot in which a schedule starts at least one run."""
        try:
            delay = timedelta(milliseconds=delay_ms)
            last = min(self.end - delay - JUST_BEFORE, ends_at or self.end)
            schedule = parse_schedule(text, zone or default_timezone(), starts_at)
            after = self.now - delay
            while (instant := schedule.next_after(after)) and instant <= last:
                yield (slot := self.slot_of(instant + delay))
                after = self.start + (slot + 1) * _SLOT - delay - JUST_BEFORE
        except (PeriodicError, OverflowError):
            return  # a broken entry does not run

    def _label(self, slot: int) -> dict[str, Any]:
        names = sorted(self.slots[slot])
        listed = ", ".join(names[:_NAMES_SHOWN]) + ("…" if names[_NAMES_SHOWN:] else "")
        count = ngettext("%(count)d entry", "%(count)d entries", len(names)) % {"count": len(names)}
        return {"time": time_text(self.start + slot * _SLOT), "count": count, "names": listed}

    def columns(self, peak: int) -> Iterator[dict[str, Any]]:
        for slot, marks in sorted(self.slots.items()):
            parts, top, kinds = [], 1.0, list(marks.values())
            for kind in (_RAN, _PLANNED, _FAILED):
                if height := kinds.count(kind) / peak:
                    top -= height
                    parts.append((kind, percent(max(top, 0)), percent(height)))
            yield {"x": percent(slot / _SLOTS), "parts": parts, **self._label(slot)}

    def lanes(self) -> list[dict[str, Any]]:
        by_name = defaultdict(list)
        for slot, marks in self.slots.items():
            for name, kind in marks.items():
                by_name[name].append((slot, kind))
        failed = {name for name, own in by_name.items() if any(k == _FAILED for _s, k in own)}
        names = sorted(by_name, key=lambda name: (name not in failed, -len(by_name[name]), name))
        if len(names) > _MOST_LANES:
            text = _("The rows are %(shown)d of %(count)s: those that failed, then the busiest.")
            self.caveats.append(text % {"shown": _MOST_LANES, "count": f"{len(names):,}"})
        return [
            {
                "name": name,
                "key": self.keys.get(name),
                "marks": [(percent(slot / _SLOTS), kind) for slot, kind in by_name[name]],
            }
            for name in names[:_MOST_LANES]
        ]

    def ticks(self) -> Iterator[tuple[str, str]]:
        for slot in range(4, _SLOTS - 4):
            local = in_zone(self.start + slot * _SLOT)
            if local.hour % 6 == 0 and local.minute == 0:
                yield percent(slot / _SLOTS), f"{local:%H:%M}"

    def busiest(self) -> list[dict[str, Any]]:
        ahead = [s for s, marks in self.slots.items() if s > _SLOTS_A_DAY and len(marks) > 1]
        ahead.sort(key=lambda slot: (-len(self.slots[slot]), slot))
        return [self._label(slot) for slot in ahead[:3]]


def timeline(entries: Any) -> dict[str, Any]:
    builder = _TimelineBuilder()
    builder.add_past()
    builder.add_future(entries)
    peak = max(map(len, builder.slots.values()), default=0)
    return {
        "peak": peak,
        "columns": list(builder.columns(peak)),
        "lanes": builder.lanes(),
        "ticks": list(builder.ticks()),
        "busiest": builder.busiest(),
        "width": percent(0.8 / _SLOTS),
        "now": percent((builder.now - builder.start) / (builder.end - builder.start)),
        "zone": in_zone(builder.now).tzinfo,
        "caveats": builder.caveats,
    }
