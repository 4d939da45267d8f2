"""Converts an entry in the format of Celery's `beat_schedule` to our fields."""

import importlib.util
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from django.conf import settings

from django_periodic.core.backends import BACKENDS, CELERY
from django_periodic.core.discovery import celery_app
from django_periodic.core.policies import Overlap
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import InvalidFieldsError, raise_problems
from django_periodic.core.wording import show
from django_periodic.errors import ScheduleError
from django_periodic.schedules import convert_schedule, parse_duration
from django_periodic.schedules.convert import relative_text, zone_name

#: Options of `apply_async`, and django-celery-beat's spelling of one, that are fields here.
_OPTIONS_AS_FIELDS = {"expires": "expires", "expire_seconds": "expires", "time_limit": "timeout"}


def from_celery_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Convert Celery's `task`, `schedule`, `args`, `kwargs` and `options` to an entry's fields."""
    fields = {"overlap": Overlap.ALLOW.value, **entry}  # Celery never waits for the previous run
    problems = {}
    if "job" in fields:
        problems["job"] = 'Give either "job" or "task", not both.'
    fields["job"] = fields.pop("task", None)
    for name, empty in (("args", []), ("kwargs", {})):
        fields[name] = fields.get(name) or empty
    try:
        fields |= _option_fields(fields.pop("options", None) or {}, entry)
    except InvalidFieldsError as error:
        problems |= error.problems
    fields.pop("relative", None)
    try:
        fields = _timing_fields(entry) | fields
        if _is_relative_period(entry):
            fields["schedule"] = relative_text(parse_duration(entry["schedule"]))
    except ScheduleError as error:
        problems["schedule"] = str(error)
    raise_problems(problems)
    return fields


def _option_fields(options: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise InvalidFieldsError({"options": f"{show(options)} is not a dict."})
    fields: dict[str, Any] = {"options": {}}
    faults = []
    for name, value in options.items():
        if value is None:
            continue
        if name in BACKENDS[CELERY].options:
            fields["options"][name] = value
        elif field := _OPTIONS_AS_FIELDS.get(name):
            if field == "expires" and isinstance(value, datetime):
                # Whatever is sent after that instant is discarded. Celery reads naive times as UTC.
                field, value = "ends_at", value.replace(tzinfo=value.tzinfo or UTC)
            if (other := fields.setdefault(field, entry.get(field, value))) != value:
                faults.append(f"{name} is {show(value)}, but {field} is also {show(other)}.")
        else:
            faults.append(f"{show(name)} cannot be honoured; remove it, or set it on the task.")
    if faults:
        raise InvalidFieldsError({"options": " ".join(faults)})
    return fields


def _is_relative_period(entry: Mapping[str, Any]) -> bool:
    """Return whether `relative` applies. Celery uses that key only with a bare period."""
    is_period = isinstance(entry.get("schedule"), int | float | timedelta)
    return is_period and bool(entry.get("relative"))


def _timing_fields(entry: Mapping[str, Any]) -> dict[str, str]:
    schedule = entry.get("schedule")
    if entry.get("timezone"):
        return {}
    if _is_relative_period(entry):
        return {"timezone": celery_timezone()}
    if not _is_crontab(schedule):
        return zone_field(schedule)
    named, used = convert_schedule(schedule).timezone, _zone_celery_uses(schedule)
    if named in (None, used):
        return {"timezone": used}
    remark = (
        f"Its nowfun names {named}, but the installed Celery fires it in {used}, and so does "
        f'this entry. To follow the nowfun, set the entry\'s timezone to "{named}".'
    )
    return {"timezone": used, "description": remark}


def _is_crontab(schedule: Any) -> bool:
    return hasattr(schedule, "remaining_delta")


def zone_field(schedule: Any) -> dict[str, str]:
    """Return the `timezone` field for a Celery schedule that follows the wall clock.

    The zone is the schedule's own, or else the app's. Any other schedule gives an empty dict.
    """
    if not _is_crontab(schedule) and getattr(schedule, "relative", False) is not True:
        return {}
    try:
        own_app = schedule._app and _name_of(schedule._app.timezone)
        return {"timezone": convert_schedule(schedule).timezone or own_app or celery_timezone()}
    except ScheduleError as error:
        raise InvalidFieldsError({"schedule": str(error)}) from None


def _zone_celery_uses(crontab: Any) -> str:
    """Return the zone in which the installed Celery fires a crontab.

    Releases of Celery differ on whether a `nowfun` sets the zone, so this asks the installed one.
    """
    if (app := project_celery_app()) is None:
        return zone_field(crontab)["timezone"]
    bound_copy = object.__new__(type(crontab))
    vars(bound_copy).update(
        vars(crontab), _app=app
    )  # as beat binds it, but leaving the original alone
    return _name_of(bound_copy.remaining_delta(bound_copy.now())[0].tzinfo)


def project_celery_app() -> Any:
    """Return the project's Celery app, or None if Celery is absent or has only its default app."""
    if importlib.util.find_spec("celery") is None:
        return None
    app = celery_app()
    return None if app.main == "default" and not app.conf.timezone else app


def celery_timezone() -> str:
    if app := project_celery_app():
        return _name_of(app.timezone)
    return str(getattr(settings, "CELERY_TIMEZONE", None) or default_timezone())


def _name_of(zone: tzinfo) -> str:
    # Celery's name for the process's own zone, which Django sets to TIME_ZONE.
    return default_timezone() if type(zone).__name__ == "LocalTimezone" else zone_name(zone)
