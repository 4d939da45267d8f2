"""Schedules: immutable rules that yield instants. Nothing here needs Django or reads the clock."""

from django_periodic.schedules.base import Schedule
from django_periodic.schedules.celery_fields import celery_crontab_text
from django_periodic.schedules.convert import ConvertedSchedule, convert_schedule
from django_periodic.schedules.cron import Cron
from django_periodic.schedules.durations import format_duration, parse_duration
from django_periodic.schedules.interval import Interval
from django_periodic.schedules.once import Once
from django_periodic.schedules.parse import parent_in, parse_schedule
from django_periodic.schedules.recurrence import Recurrence
from django_periodic.schedules.solar import Solar
from django_periodic.schedules.triggered import After, Manual
from django_periodic.schedules.zones import parse_zone

__all__ = [
    "After",
    "ConvertedSchedule",
    "Cron",
    "Interval",
    "Manual",
    "Once",
    "Recurrence",
    "Schedule",
    "Solar",
    "celery_crontab_text",
    "convert_schedule",
    "format_duration",
    "parent_in",
    "parse_duration",
    "parse_schedule",
    "parse_zone",
]
