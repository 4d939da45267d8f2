"""Every exception that the package raises on purpose."""


class PeriodicError(Exception):
    """The root of the package's exceptions."""


class ScheduleError(PeriodicError, ValueError):
    """A schedule, time zone or duration that cannot be used."""


class ConfigurationError(PeriodicError):
    """A setting, flag or installation that the scheduler cannot work with."""


class UnknownJobError(PeriodicError, LookupError):
    """A name that no registered job has."""
