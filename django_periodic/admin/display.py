"""Formats values for the admin pages. Text from users is escaped here or by a template."""

import json
from datetime import datetime, timedelta, tzinfo
from typing import Any

from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.core.payloads import storable_text
from django_periodic.core.statuses import CUT_OFF, Status
from django_periodic.core.validation import UNREADABLE_INSTANT
from django_periodic.engine.runs import cause_of
from django_periodic.models import Run
from django_periodic.models.states import State
from django_periodic.schedules import format_duration

NOTHING = "\N{EN DASH}"
STATUS_LABELS = {**dict(Status.choices), CUT_OFF: State.CUT_OFF.label}


def in_zone(instant: datetime, zone: tzinfo | None = None) -> datetime:
    """Convert a time to `zone`, or else to the viewer's zone, whatever USE_TZ says."""
    try:
        return instant.astimezone(zone or timezone.get_current_timezone())
    except OverflowError:
        return instant


def time_text(instant: datetime, zone: tzinfo | None = None) -> str:
    """Format a time such as "Mon 4 Jan, 09:00 CET".

    The year is added when it is not the current one, and the seconds when they are not zero.
    """
    if instant == UNREADABLE_INSTANT:
        return _("unreadable")
    local = in_zone(instant, zone)
    # Translators: date formats, in the letters of Django's date filter.
    day = _("D j M") if local.year == clock.now().year else _("D j M Y")
    time = local.strftime("%H:%M:%S" if local.second else "%H:%M")
    return f"{format_date(local, day)}, {time} {local.tzname()}"


def duration_text(span: timedelta) -> str:
    """Format a duration. The longer it is, the more coarsely it is rounded."""
    seconds = max(span.total_seconds(), 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.2g}s"
    step = 1 if seconds < 600 else 60 if seconds < 86_400 else 3600
    rounded = format_duration(timedelta(seconds=round(seconds / step) * step))
    return rounded.replace("d", "d ").replace("h", "h ").replace("m", "m ").strip()


def relative(instant: datetime) -> str:
    seconds = round((instant - clock.now()).total_seconds())
    if not seconds:
        return _("now")
    wording = _("in %(length)s") if seconds > 0 else _("%(length)s ago")
    return wording % {"length": duration_text(timedelta(seconds=abs(seconds)))}


def when(instant: datetime | None) -> str:
    """Return HTML for a time, with its distance from now on a second line."""
    if instant is None:
        return NOTHING
    return format_html(
        '<time datetime="{}">{}</time> {}',
        instant.isoformat(),
        time_text(instant),
        aside(relative(instant)),
    )


def aside(text: object, kind: str = "quiet") -> SafeString:
    """Return HTML that shows the text as a second, smaller line."""
    return format_html('<span class="periodic-aside periodic-{}">{}</span>', kind, text)


def lines(*parts: object) -> SafeString:
    return format_html_join(" ", "{}", ((part,) for part in parts if part))


def badge(kind: str, label: object) -> SafeString:
    return format_html('<span class="periodic-badge periodic-is-{}">{}</span>', kind, label)


def status_label(run: Run) -> str:
    # A list asks hundreds of times, and `get_status_display` translates every choice each time.
    return str(STATUS_LABELS.get(run.shown_status, run.status))


def status_badge(run: Run) -> SafeString:
    return badge(run.shown_status, status_label(run))


def sentence(text: object) -> str:
    text = str(text)
    return str(capfirst(text if text.endswith((".", "?")) else f"{text}."))


def shorten(text: str, most: int = 160) -> str:
    return Truncator(text[: most * 2]).chars(most)


def cause(run: Run) -> str:
    """Return one line on why a run did not succeed: its reason, or its exception."""
    return shorten(cause_of(run.reason, run.error))


def json_text(value: Any, indent: int | None = None) -> str:
    return storable_text(json.dumps(value, ensure_ascii=False, indent=indent))


def percent(fraction: float) -> str:
    """Format a fraction as a percentage for an SVG attribute.

    It is returned as text so that a template cannot give it the locale's decimal mark.
    """
    return f"{fraction * 100:.3f}%"
