"""Makes each attempt one OpenTelemetry span."""

from contextlib import AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from django_periodic.core.statuses import FAILURES

if TYPE_CHECKING:
    from django_periodic.engine.runs import Outcome, RunRecord

_W3C = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("django_periodic")


def current_headers(context: Context | None = None) -> dict[str, str]:
    """Return the W3C headers that name the current span. They are empty if there is none."""
    headers: dict[str, str] = {}
    _W3C.inject(headers, context)
    return headers


def _span_in(headers: Any) -> trace.Span:
    return trace.get_current_span(_W3C.extract(headers or {}, Context()))


class RunSpan:
    def __init__(self, run: "RunRecord", link: Any, parent: Any) -> None:
        """With a `parent`, the node has the run's span, and this process only works inside it."""
        self._run, self._link, self._is_own = run, link, parent is None
        self._span = _span_in(parent)

    def begin(self, at: datetime | None) -> None:
        """Begin a trace of its own. A call may run days after the request that enqueued it."""
        if not self._is_own:
            return
        run, enqueuer = self._run, _span_in(self._link).get_span_context()
        self._span = _tracer.start_span(
            run.job,
            Context(),
            trace.SpanKind.CONSUMER,
            attributes={
                "periodic.entry": run.entry_name,
                "periodic.job": run.job,
                "periodic.run_id": run.id,
                "periodic.attempt": run.attempt,
                "periodic.trigger": str(run.trigger),
                "periodic.backend": run.policy.backend,
                "periodic.scheduled_for": run.scheduled_for.isoformat(),
            },
            links=[trace.Link(enqueuer)] if enqueuer.is_valid else [],
            start_time=int(at.timestamp() * 1e9) if at else None,
        )

    def headers(self) -> dict[str, str]:
        return current_headers(trace.set_span_in_context(self._span, Context()))

    def as_current(self) -> AbstractContextManager[object]:
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, outcome: "Outcome") -> None:
        self._span.set_attribute("periodic.status", str(outcome.status))
        if outcome.status in FAILURES:
            self._span.set_status(trace.StatusCode.ERROR, outcome.cause)
            details = {"exception.message": outcome.cause, "exception.stacktrace": outcome.error}
            self._span.add_event("exception", details)
        self._span.end()
