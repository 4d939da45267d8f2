"""What the `holidays` package knows of a country, a region or a market."""

import re
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

from django_periodic.errors import ScheduleError
from django_periodic.schedules.wording import nearest, quote

#: The package has no data for later years.
LAST_YEAR = 2100

_CODE = re.compile(r"([A-Z][A-Z0-9]{1,3})(?:-(.+))?")
_EXAMPLES = '"DE", "DE-BY" or "XNYS"'


class HolidayYear(NamedTuple):
    """One year of a code. It is a copy, so threads may share it."""

    names: Mapping[date, str]
    #: The holidays and the weekends.
    days_off: frozenset[date]
    #: The days of a weekend that are worked in exchange for others, as in China.
    worked_weekends: frozenset[date]


def release_for(code: str) -> str:
    """Return the package's version, or raise ScheduleError if it is missing or lacks the code."""
    try:
        import holidays
    except ImportError:
        raise ScheduleError(
            f"a code such as {_EXAMPLES} needs the holidays package. "
            'Install it from the project\'s folder: pip install "./django-periodic[holidays]"'
        ) from None
    if not _is_known(code):
        raise ScheduleError(f"{quote(code)} is not a code of the holidays package; {_advice(code)}")
    return str(holidays.__version__)  # type: ignore[attr-defined]


@lru_cache(maxsize=1024)
def holiday_year(code: str, year: int) -> HolidayYear:
    """Return a year of a known code."""
    # A holiday may be observed, or made up for, in the year before or after its own.
    known = _load(code, range(year - 1, year + 2))
    ordinals = range(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal() + 1)
    days = [date.fromordinal(ordinal) for ordinal in ordinals]
    return HolidayYear(
        names={day: name for day, name in known.items() if day.year == year},
        days_off=frozenset(day for day in days if not known.is_working_day(day)),
        worked_weekends=frozenset(known.weekend_workdays).intersection(days),
    )


def _load(code: str, years: range) -> Any:
    """Return a new object each time, since one is not safe to fill from several threads."""
    import holidays

    entity, _, region = code.partition("-")
    return getattr(holidays, entity)(
        subdiv=region or None, years=years, expand=False, language="en_US"
    )


@lru_cache(maxsize=1024)
def _is_known(code: str) -> bool:
    if not _CODE.fullmatch(code):
        return False
    try:
        _load(code, range(0))
    except (AttributeError, TypeError, NotImplementedError):
        return False
    return True


@lru_cache(maxsize=256)
def _advice(code: str) -> str:
    import holidays

    regions = holidays.list_supported_countries() | holidays.list_supported_financial()
    wanted = re.sub(r"[\s_/-]+", "-", code.strip().upper())
    entity, _, region = wanted.partition("-")
    if region and entity in regions:
        spellings = {name.upper(): name for name in regions[entity]}
        if match := nearest(region, spellings):
            return f'did you mean "{entity}-{spellings[match]}"?'
        listed = ", ".join(regions[entity])
        return f"the regions of {entity} are {listed}" if listed else f'did you mean "{entity}"?'
    spellings = {name: name for name in regions}
    for name in holidays.list_supported_countries(include_aliases=False):
        spellings[getattr(holidays, name).__base__.__name__.upper()] = name  # "GERMANY"
    if match := nearest(wanted, spellings):
        return f'did you mean "{spellings[match]}"?'
    return f"write one such as {_EXAMPLES}"
