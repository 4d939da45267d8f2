"""Sends a run's failure and its check-ins to Sentry."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.crons import capture_checkin
from sentry_sdk.integrations import logging as logging_integration
from sentry_sdk.scope import use_isolation_scope, use_scope

from django_periodic.core.statuses import Status

if TYPE_CHECKING:
    from django_periodic.engine.runs import Outcome, RunRecord

# Where logged errors become events, the line that ends a failed run would make a second one.
getattr(logging_integration, "ignore_logger_for_events", logging_integration.ignore_logger)(
    "django_periodic.runs"
)


class SentryRun:
    def __init__(self, run: "RunRecord", monitor: Any) -> None:
        self._run, self._monitor = run, monitor
        self._scope = scope = sentry_sdk.get_isolation_scope().fork()
        self._inner_scope = sentry_sdk.get_current_scope().fork()
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_transaction_name(run.job, "task")
        scope.fingerprint = ["{{ default }}", run.job]
        tags = {"entry": run.entry_name, "job": run.job, "run_id": run.id, "attempt": run.attempt}
        scope.set_tags({f"periodic.{name}": str(value) for name, value in tags.items() if value})

    @contextmanager
    def as_current(self) -> Iterator[None]:
        with use_isolation_scope(self._scope), use_scope(self._inner_scope):
            yield

    def capture(self, outcome: "Outcome", exception: BaseException | None) -> None:
        run, status = self._run, str(outcome.status)
        self._scope.set_tag("periodic.status", status)
        with self.as_current():
            if exception and status == Status.FAILED:
                sentry_sdk.capture_exception(exception)
            else:
                sentry_sdk.capture_message(
                    f"{run.job} ended {status}. {outcome.cause}".strip(),
                    "error",
                    fingerprint=[run.job, status],
                    extras={"error": outcome.error},
                )

    def check_in(self, status: str = "in_progress", duration: float | None = None) -> None:
        """Check in. The id follows from the run, so that any process can close the check-in."""
        if self._monitor:
            run, slug = self._run, self._monitor["slug"]
            key = f"{slug} {run.scheduled_for.timestamp()} {run.attempt}".encode()
            with self.as_current():
                capture_checkin(
                    monitor_slug=slug,
                    check_in_id=hashlib.blake2b(key, digest_size=16).hexdigest(),
                    status=status,
                    duration=duration,
                    monitor_config=self._monitor["config"],
                )

    def end(self, outcome: "Outcome") -> None:
        is_well = outcome.status in (Status.SUCCEEDED, Status.SKIPPED)
        if outcome.status != Status.SUSPENDED:  # its successor closes the same check-in
            self.check_in("ok" if is_well else "error", outcome.duration)
