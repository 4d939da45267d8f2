"""The last business day of each month of 2027.

The dates were worked out from the weekdays and from each country's rules, with neither our code nor
the holidays package. 1 January 2027 is a Friday, so the months end on these days:

    Jan Sun 31, Feb Sun 28, Mar Wed 31, Apr Fri 30, May Mon 31, Jun Wed 30,
    Jul Sat 31, Aug Tue 31, Sep Thu 30, Oct Sun 31, Nov Tue 30, Dec Fri 31
"""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from django_periodic import next_runs

LAST_DAYS = {
    # 31 May is Memorial Day, the last Monday. 1 January 2028 is a Saturday, so it is observed on
    # Friday 31 December.
    ("US", "America/New_York"): [29, 26, 31, 30, 28, 30, 30, 31, 30, 29, 30, 30],
    # 31 May is the spring bank holiday, the last Monday. Substitute days come after a weekend.
    ("GB", "Europe/London"): [29, 26, 31, 30, 28, 30, 30, 31, 30, 29, 30, 31],
    # Easter Monday is 29 March and Whit Monday 17 May. New Year's Eve is no public holiday.
    ("DE", "Europe/Berlin"): [29, 26, 31, 30, 31, 30, 30, 31, 30, 29, 30, 31],
    # The weekend is Friday and Saturday. Passover ends on 28 April, and Rosh Hashanah begins on
    # 2 October.
    ("IL", "Asia/Jerusalem"): [31, 28, 31, 29, 31, 30, 29, 31, 30, 31, 30, 30],
}


@pytest.mark.parametrize(("code", "zone"), LAST_DAYS)
def test_the_last_business_days_of_2027_need_no_database(code, zone):
    start = datetime(2027, 1, 1, 12, tzinfo=UTC)
    found = next_runs(
        "0 18 L * *", zone, after=start, count=12, calendar=code, on_day_off="previous"
    )
    assert found == [
        datetime(2027, month, day, 18, tzinfo=ZoneInfo(zone))
        for month, day in enumerate(LAST_DAYS[code, zone], 1)
    ]
