"""Every exception that the package raises on purpose."""


class PeriodicError(Exception):
    """The root of the package's exceptions."""


class ScheduleError(PeriodicError, ValueError):
    """A schedule, time zone or duration that cannot be used."""
