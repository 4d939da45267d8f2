"""Builds the rows that name what was missed, for the overview and for the page of them all."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_periodic.admin import display
from django_periodic.admin.backfill_form import range_query
from django_periodic.admin.entry_fields import zone_named
from django_periodic.explaining.missed import Missed, count_missed_members, find_missed

#: Some of the entries that are looked at will turn out to have been backfilled.
_LOOKED_AT, _SHOWN = 40, 8


def missed_overview(entries: Any) -> dict[str, Any]:
    """Return the overview's part. A family has one line, however many members it has."""
    found, has_more = find_missed(entries.filter(family=None), _LOOKED_AT)
    families = count_missed_members(entries)
    return {
        "rows": missed_rows(found[:_SHOWN]),
        "has_more": has_more or len(found) > _SHOWN,
        "families": [(name, count, f"{count:,}") for name, count in families.items()],
    }


def missed_rows(found: Iterable[Missed]) -> list[dict[str, Any]]:
    return [_row(each) for each in found]


def span_text(times: Sequence[datetime], zone: ZoneInfo) -> str:
    first, last = (display.time_text(at, zone) for at in (times[0], times[-1]))
    return first if len(times) == 1 else _("%(first)s to %(last)s") % {"first": first, "last": last}


def _row(missed: Missed) -> dict[str, Any]:
    entry, times, earlier_from = missed
    zone, count = zone_named(entry.timezone), len(times)
    number = f"{count:,}+" if earlier_from else f"{count:,}"
    times = [earlier_from, *times] if earlier_from else times
    return {
        "entry": entry,
        "badge": ngettext("%(count)s missed", "%(count)s missed", count) % {"count": number},
        "span": span_text(times, zone),
        "query": range_query(times[0], times[-1], zone),
    }
