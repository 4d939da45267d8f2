"""Reports runs to Sentry and OpenTelemetry, in a process that has set up their SDKs.

Neither SDK is imported from here until the project itself has imported it. A run's `telemetry`
holds "link", the span that enqueued it, or "monitor", its entry's schedule. On its way to a child
process it holds "parent", the span that the node has begun for it.
"""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django_periodic.core.statuses import FAILURES, Status

if TYPE_CHECKING:
    from django_periodic.engine.runs import Outcome, RunRecord
    from django_periodic.telemetry.sentry import SentryRun
    from django_periodic.telemetry.spans import RunSpan


def _has_sentry() -> bool:
    is_initialized = getattr(sys.modules.get("sentry_sdk"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


def _has_opentelemetry() -> bool:
    return "opentelemetry.trace" in sys.modules


@contextmanager
def _harmless() -> Iterator[None]:
    """Keep an error in an SDK, or in a project's hook for one, from costing a run its outcome."""
    try:
        yield
    except Exception:
        logging.getLogger("django_periodic").warning("Reporting a run failed.", exc_info=True)


def of_caller() -> dict[str, Any] | None:
    """Return the `telemetry` of a run that the current code enqueues."""
    if _has_opentelemetry():
        with _harmless():
            from django_periodic.telemetry.spans import current_headers

            return {"link": headers} if (headers := current_headers()) else None
    return None


def with_monitor(runs: "list[RunRecord]", fields: Mapping[str, Any]) -> "list[RunRecord]":
    """Have these runs of an entry check in with Sentry, wherever they execute."""
    from django_periodic.telemetry.monitors import monitor_of

    return [run.but(telemetry={"monitor": monitor_of(fields, run.policy)}) for run in runs]


class Attempt:
    """One run as the SDKs see it: a span, a pair of check-ins, and a scope for its events."""

    def __init__(self, run: "RunRecord") -> None:
        self._run, self._entered = run, ExitStack()
        stored = run.telemetry if isinstance(run.telemetry, dict) else {}
        self._sentry: SentryRun | None = None
        self._span: RunSpan | None = None
        with _harmless():
            if _has_sentry():
                from django_periodic.telemetry import sentry

                self._sentry = sentry.SentryRun(run, stored.get("monitor"))
            if _has_opentelemetry():
                from django_periodic.telemetry import spans

                self._span = spans.RunSpan(run, stored.get("link"), stored.get("parent"))

    def begin(self) -> None:
        """Begin the span, and check in."""
        self.begin_span()
        if self._sentry:
            with _harmless():
                self._sentry.check_in()

    def begin_span(self, at: datetime | None = None) -> None:
        if self._span:
            with _harmless():
                self._span.begin(at)

    def for_child(self) -> "RunRecord":
        """Return the run for a child process, which is to begin no span or check-in of its own."""
        return self._run.but(telemetry={"parent": self._span.headers() if self._span else {}})

    def enter(self) -> None:
        """Make the span and the scope the current ones, until `leave` in the same context."""
        for part in self._parts():
            with _harmless():
                self._entered.enter_context(part.as_current())

    def leave(self) -> None:
        with _harmless():
            self._entered.close()

    def capture(self, outcome: "Outcome", exception: BaseException | None) -> None:
        """Send a failure to Sentry."""
        if self._sentry and outcome.status in FAILURES:
            with _harmless():
                self._sentry.capture(outcome, exception)

    def end(self, outcome: "Outcome") -> None:
        """End the span, and check in again."""
        for part in self._parts():
            with _harmless():
                part.end(outcome)

    def _parts(self) -> "list[SentryRun | RunSpan]":
        return [part for part in (self._sentry, self._span) if part]


def prepare(run: "RunRecord") -> Attempt | None:
    """Return the run's attempt, or None if this process uses neither SDK."""
    return Attempt(run) if _has_opentelemetry() or _has_sentry() else None


def begin(run: "RunRecord") -> Attempt | None:
    if attempt := prepare(run):
        attempt.begin()
    return attempt


def report(outcome: "Outcome", exception: BaseException | None, attempt: Attempt | None) -> None:
    """Report the end of a run. Without its attempt, whoever began the run could not report it."""
    has_begun = bool(outcome.started_at) and outcome.status != Status.SENT
    if attempt is None and (has_begun or outcome.status in FAILURES):
        attempt = prepare(outcome.run)
        if attempt and has_begun:
            attempt.begin_span(outcome.started_at)
    if attempt:
        attempt.capture(outcome, exception)
        attempt.end(outcome)
