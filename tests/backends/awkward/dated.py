"""Jobs in a module that reads the clock when it is imported."""

from datetime import UTC, datetime

from django_periodic import current_run, job

TODAY = datetime.now(UTC)


@job(name="knows_today")
def knows_today():
    return current_run().scheduled_for <= TODAY


@job(name="knows_today_async")
async def knows_today_async():
    return knows_today()
