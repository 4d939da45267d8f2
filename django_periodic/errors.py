"""Every exception that the package raises on purpose."""


class PeriodicError(Exception):
    """The root of the package's exceptions."""


class ScheduleError(PeriodicError, ValueError):
    """A schedule, time zone or duration that cannot be used."""


class ConfigurationError(PeriodicError):
    """A setting, flag or installation that the scheduler cannot work with."""


class Skip(PeriodicError):
    """Raised by a job that has nothing to do. Its run ends `skipped`, with this as the reason."""


class UnknownJobError(PeriodicError, LookupError):
    """A name that no registered job has."""


class RunStopped(BaseException):
    """Ends a run at a checkpoint. It is no `Exception`, so a job's handlers let it through."""
