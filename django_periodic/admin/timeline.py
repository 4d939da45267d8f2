"""Builds the timeline: the entries that start in each quarter hour, 24 hours back and ahead.

It counts entries, not runs, so that one job on `every 5s` does not hide the rest. For the same
reason a family counts as one entry.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Min, Q
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_periodic import clock
from django_periodic.admin.display import in_zone, percent, time_text
from django_periodic.admin.past_starts import Starts, past_starts
from django_periodic.core.conf import get_settings
from django_periodic.engine.planning import JUST_BEFORE
from django_periodic.errors import PeriodicError
from django_periodic.models.calendar import SCHEDULE_FIELDS, Calendars, find_calendars, schedule_of
from django_periodic.models.edits import IS_EDITED
from django_periodic.store.database.quarters import QUARTER, quarter_of, start_of

MOST_ENTRIES = 1000
#: Occurrences worked out for one page, whatever the schedules.
MOST_STEPS = 10_000

_SLOTS_A_DAY = 96
_SLOTS = 2 * _SLOTS_A_DAY + 1
_MOST_LANES = 12
_NAMES_SHOWN = 6
#: What a mark can show, least pressing first.
_PLANNED, _RAN, _FAILED = _KINDS = ("planned", "succeeded", "failed")


def _run_filter(starts: Starts) -> dict[str, str]:
    """Return the parameters that narrow the list of runs to one lane."""
    if starts.family:
        return {"family": starts.family}
    if starts.entry_name:
        return {"entry_name": starts.entry_name}
    return {"job": starts.job, "trigger": "call"}


class _TimelineBuilder:
    """Collects past and future starts into 15-minute slots, and lays them out for an SVG."""

    def __init__(self) -> None:
        self.now = clock.now()
        self.start = start_of(quarter_of(self.now) - _SLOTS_A_DAY)
        self.end = self.start + _SLOTS * QUARTER
        self.slots: dict[int, dict[str, str]] = defaultdict(dict)
        self.keys: dict[str, int] = {}
        self.families: set[str] = set()
        self.run_filters: dict[str, dict[str, str]] = {}
        #: Before these times, history does not tell what ran: for all lanes, and for some by name.
        self.known_from = self.start
        self.kept_from: dict[str, datetime] = {}
        self.caveats: list[str] = []

    def slot_of(self, instant: datetime) -> int:
        return (instant - self.start) // QUARTER

    def mark(self, slot: int, name: str, kind: str) -> None:
        if 0 <= slot < _SLOTS:
            marks = self.slots[slot]
            marks[name] = max(marks.get(name, kind), kind, key=_KINDS.index)

    def add_past(self) -> None:
        past, first = past_starts(self.start), quarter_of(self.start)
        for each in past.starts:
            self.families.update([each.family] if each.family else ())
            self.run_filters[each.name] = _run_filter(each)
            if each.started:
                self.mark(each.quarter - first, each.name, _FAILED if each.failed else _RAN)
        self.kept_from = past.kept_from
        if past.kept_from:
            text = _(
                "Shaded hours are no longer kept for entries that run often, so only their "
                "failures are drawn there. KEEP_RUNS_PER_ENTRY sets how much is kept."
            )
            self.caveats.append(text)
        if (keep_runs := get_settings().keep_runs) < self.now - self.start:
            self.known_from = self.now - keep_runs
            self.caveats.append(_("Shaded hours are older than KEEP_RUNS, and no longer kept."))
        if past.sampled_from:
            self.known_from = max(self.known_from, past.sampled_from)
            text = _("The past is a sample: before %(time)s, only failures are drawn.")
            self.caveats.append(text % {"time": time_text(past.sampled_from)})

    def shade(self, *kept_from: datetime) -> str:
        """Return the width of the hours that history no longer tells about, or "" if none."""
        until = min(max([self.known_from, *kept_from]), self.now)
        return percent((until - self.start) / (self.end - self.start)) if until > self.start else ""

    def _failures_query(self, slot: int, name: str | None = None) -> str:
        """Return the query string that lists a red mark's runs, or those of all lanes."""
        own = {} if name is None else self.run_filters[name]
        return urlencode(
            {"status": "failure", "quarter": str(quarter_of(self.start) + slot), **own}
        )

    def add_future(self, entries: Any) -> None:
        columns = ("pk", "name", *SCHEDULE_FIELDS, "ends_at", "enabled", "paused_until", "delay_ms")
        is_planned = Q(enabled=True, next_run_at__lt=self.end)
        is_resuming = Q(enabled=False, paused_until__lt=self.end, has_error=None)
        entries = entries.filter(retired=False)
        single = entries.filter(family=None).values_list(*columns)
        lookups = (
            single.filter(is_planned).order_by("next_run_at"),
            single.filter(IS_EDITED, enabled=True),
            single.filter(is_resuming),
        )
        rows = list({row[0]: row for q in lookups for row in q[: MOST_ENTRIES + 1]}.values())
        # Members that share a schedule are one row, drawn where the first of them starts.
        members = entries.filter(is_planned | is_resuming, family__isnull=False)
        shared = members.values_list("family", *columns[2:-1]).annotate(Min("delay_ms"))
        rows += [(None, *row) for row in shared[: MOST_ENTRIES + 1]]
        calendars = find_calendars(row[columns.index("calendar")] for row in rows)
        slots_by_timing: dict[tuple[Any, ...], list[int]] = {}
        steps = drawn = 0
        for key, name, *rest in rows[:MOST_ENTRIES]:
            self.families.update(() if key else [name])
            if (timing := tuple(rest)) not in slots_by_timing:
                if steps >= MOST_STEPS:
                    continue
                fields = dict(zip(columns[2:], timing, strict=True))
                slots_by_timing[timing] = list(self._slots_ahead(fields, calendars))
                steps += len(slots_by_timing[timing]) + 1
            drawn += 1
            self.keys[name] = key
            for slot in slots_by_timing[timing]:
                self.mark(slot, name, _PLANNED)
        if drawn < len(rows):
            text = _("The future is a sample: %(count)s of the entries that are due soonest.")
            self.caveats.append(text % {"count": f"{drawn:,}"})

    def _slots_ahead(self, fields: dict[str, Any], calendars: Calendars) -> Iterator[int]:
        """Yield each future slot in which a schedule starts at least one run."""
        try:
            delay = timedelta(milliseconds=fields["delay_ms"])
            last = min(self.end - delay - JUST_BEFORE, fields["ends_at"] or self.end)
            schedule = schedule_of(fields, calendars)
            after = self.now - delay
            if fields["paused_until"] and not fields["enabled"]:
                after = max(after, fields["paused_until"] - JUST_BEFORE)
            while (instant := schedule.next_after(after)) and instant <= last:
                yield (slot := self.slot_of(instant + delay))
                after = self.start + (slot + 1) * QUARTER - delay - JUST_BEFORE
        except (PeriodicError, OverflowError):
            return  # a broken entry does not run

    def _label(self, slot: int) -> dict[str, Any]:
        names = sorted(self.slots[slot])
        listed = ", ".join(names[:_NAMES_SHOWN]) + ("…" if names[_NAMES_SHOWN:] else "")
        count = ngettext("%(count)d entry", "%(count)d entries", len(names)) % {"count": len(names)}
        return {"time": time_text(self.start + slot * QUARTER), "count": count, "names": listed}

    def columns(self, peak: int) -> Iterator[dict[str, Any]]:
        for slot, marks in sorted(self.slots.items()):
            parts, top, kinds = [], 1.0, list(marks.values())
            for kind in (_RAN, _PLANNED, _FAILED):
                if height := kinds.count(kind) / peak:
                    top -= height
                    parts.append((kind, percent(max(top, 0)), percent(height)))
            query = self._failures_query(slot) if _FAILED in kinds else ""
            yield {"x": percent(slot / _SLOTS), "parts": parts, "query": query, **self._label(slot)}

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
                "is_family": name in self.families,
                "shade": self.shade(self.kept_from.get(name, self.start)),
                "marks": [
                    (
                        percent(slot / _SLOTS),
                        kind,
                        kind == _FAILED and self._failures_query(slot, name),
                    )
                    for slot, kind in by_name[name]
                ],
            }
            for name in names[:_MOST_LANES]
        ]

    def ticks(self) -> Iterator[tuple[str, str]]:
        for slot in range(4, _SLOTS - 4):
            local = in_zone(self.start + slot * QUARTER)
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
        "shade": builder.shade(*builder.kept_from.values()),
        "ticks": list(builder.ticks()),
        "busiest": builder.busiest(),
        "width": percent(0.8 / _SLOTS),
        "now": percent((builder.now - builder.start) / (builder.end - builder.start)),
        "zone": in_zone(builder.now).tzinfo,
        "caveats": builder.caveats,
    }
