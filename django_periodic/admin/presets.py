"""Ready-made schedules that the entry form offers to users who do not write cron."""

from datetime import time, timedelta
from typing import Any

from django.utils.dates import WEEKDAYS
from django.utils.translation import gettext as _

from django_periodic import clock
from django_periodic.admin.display import in_zone

DEFAULT_TIME = "09:00"
_CRON_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def preset_choices() -> list[tuple[str, Any]]:
    """Return the choices of the Repeat input.

    Each value is a schedule that may have placeholders for the time of day. `fill_preset` and
    form.js both fill them in.
    """
    tomorrow = in_zone(clock.now()).date() + timedelta(days=1)
    often = [
        ("* * * * *", _("Every minute")),
        ("*/5 * * * *", _("Every 5 minutes")),
        ("*/15 * * * *", _("Every 15 minutes")),
        ("0 * * * *", _("Every hour")),
        ("0 */6 * * *", _("Every 6 hours")),
    ]
    daily = [
        ("{minute} {hour} * * *", _("Every day")),
        ("{minute} {hour} * * mon-fri", _("Monday to Friday")),
    ]
    weekly = [
        (f"{{minute}} {{hour}} * * {day}", _("Every %(weekday)s") % {"weekday": WEEKDAYS[number]})
        for number, day in enumerate(_CRON_DAYS)
    ]
    monthly = [
        ("{minute} {hour} 1 * *", _("First day of the month")),
        ("{minute} {hour} L * *", _("Last day of the month")),
        ("{minute} {hour} LW * *", _("Last weekday of the month")),
    ]
    return [
        ("", _("Pick one, or type below")),
        (_("Through the day"), often),
        (_("Daily"), daily),
        (_("Weekly"), weekly),
        (_("Monthly"), monthly),
        (_("Once"), [(f"at {tomorrow} {{time}}", _("Once, tomorrow"))]),
    ]


def fill_preset(preset: str, time_of_day: str) -> str:
    at = time.fromisoformat(time_of_day or DEFAULT_TIME)
    placeholders = {"{minute}": str(at.minute), "{hour}": str(at.hour), "{time}": f"{at:%H:%M}"}
    for placeholder, value in placeholders.items():
        preset = preset.replace(placeholder, value)
    return preset
