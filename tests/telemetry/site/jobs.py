import sentry_sdk
from opentelemetry import trace

from django_periodic import current_run, job


def work(tenant):
    """Leave marks for both SDKs, and fail the first attempt."""
    sentry_sdk.set_tag(f"tenant-{tenant}", "yes")
    sentry_sdk.add_breadcrumb(message=f"working for {tenant}")
    with trace.get_tracer("shop").start_as_current_span("inner"):
        pass
    if current_run().attempt == 1:
        raise LookupError(tenant)


@job(name="observed", retries=1, retry_delay=0.1)
def observed(tenant):
    work(tenant)


@job(name="observed_async", retries=1, retry_delay=0.1)
async def observed_async(tenant):
    work(tenant)
