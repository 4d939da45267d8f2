"""An entry's schedule together with all else that decides its instants."""

from datetime import datetime
from typing import NamedTuple

from django_periodic.core.times import default_timezone
from django_periodic.errors import ScheduleError
from django_periodic.schedules import Schedule, parse_schedule
from django_periodic.schedules.calendars import WorkingDays, on_working_days


class Rule(NamedTuple):
    """The fields of an entry that say when it fires, with its calendar in place of that name."""

    schedule: str
    timezone: str
    starts_at: datetime | None
    #: Text in place of a calendar says why it cannot be used.
    calendar: WorkingDays | str | None = None
    on_day_off: str = ""

    def parsed(self) -> Schedule:
        """Return the schedule, or raise ScheduleError."""
        zone = self.timezone or default_timezone()
        schedule = parse_schedule(self.schedule, zone, self.starts_at)
        if not self.calendar:
            return schedule
        if isinstance(self.calendar, str):
            raise ScheduleError(self.calendar)
        return on_working_days(schedule, self.calendar, self.on_day_off or "")
