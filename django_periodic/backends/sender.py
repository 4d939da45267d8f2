"""Hands runs to another system, from a thread of its own, and rides out its outages."""

import logging
import math
import socket
import threading
import time
from abc import abstractmethod

from django_periodic.backends.base import ActiveRun, BackendContext
from django_periodic.backends.pool import Pool
from django_periodic.core import tuning
from django_periodic.core.discovery import get_job
from django_periodic.core.logs import log_outcome
from django_periodic.core.payloads import tail
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.engine.admission import Capacity
from django_periodic.engine.runs import Outcome, RunRecord

logger = logging.getLogger("django_periodic")


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, ConnectionRefusedError | socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None


class Sender(Pool):
    """The base of the remote backends."""

    def __init__(self, context: BackendContext) -> None:
        super().__init__(context, size=1)
        self._closing = threading.Event()
        self._sent_at = -math.inf
        #: The wait before the next probe. It grows until a send works, and is then zero.
        self._pause = 0.0

    @property
    def has_just_sent(self) -> bool:
        """If not, `connect` checks again, so that an outage shows before anything is sent."""
        return time.monotonic() - self._sent_at < tuning.BROKER_TRUSTED_FOR

    @abstractmethod
    def connect(self) -> None:
        """Make sure that the other side answers. If this raises, nothing has been sent."""

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    def send(self, run: RunRecord, job: JobDefinition) -> Outcome:
        """Publish the run, and return what `sent` gives for it."""

    def new_remote_id(self) -> str | None:
        """Return an id for the message, if the other system lets the sender choose it."""
        return None

    @abstractmethod
    def is_outage(self, error: Exception) -> bool:
        """Whether an error in sending is the broker's, and not this one run's."""

    @abstractmethod
    def can_resend(self, job: JobDefinition) -> bool:
        """Whether sending it again, unsure of the first time, cannot start it twice."""

    def capacity(self, job: JobDefinition) -> Capacity:
        down = Capacity(self, 0, problem=self.problem)
        capacity = down if down.problem else super().capacity(job)
        return capacity._replace(is_remote=True, is_resendable=self.can_resend(job))

    def is_line_worth_waiting_for(self) -> bool:
        """Wait for a long line to be sent, or the loop would commit the next in small pieces."""
        return len(self._line) > 4

    def close(self) -> None:
        self._closing.set()
        super().close()

    def perform(self, run: ActiveRun) -> Outcome:
        record = run.record.but(remote_id=self.new_remote_id())
        if self.problem or not (self._is_reachable() and run.wait_to_begin(self._clock)):
            return record.handed_back(self.problem)
        began, job = self._clock.monotonic(), get_job(record.job)
        try:
            outcome = self.send(record, job)
        except Exception as error:
            if not self.is_outage(error):
                raise
            self._begin_outage(error)
            if record.is_resendable or _never_connected(error):
                return record.handed_back(self.problem)
            reason = f"It may have been sent. {self.problem}"
            outcome = record.ended(Status.LOST, self._clock.now(), reason)
        else:
            self.note_duration(job.name, began)
            if self._pause:
                logger.warning("Sending to %s works again.", self.name)
            self._sent_at, self._pause = time.monotonic(), 0
        log_outcome(outcome)
        return outcome

    def sent(self, run: RunRecord, *, will_report: bool) -> Outcome:
        """Return the outcome of a send: the run ends, or waits for its worker's report."""
        now = self._clock.now()
        if not (will_report and self.context.keeps_history):
            return run.ended(Status.SENT, now)
        give_up = now + self.context.settings.report_timeout
        return run.ended(Status.QUEUED, None, report_by=min(give_up, run.expires_at or give_up))

    def _is_reachable(self) -> bool:
        try:
            self.connect()
        except Exception as error:  # each transport has errors of its own
            self._begin_outage(error)
        return not self.problem

    def _begin_outage(self, error: Exception) -> None:
        self.disconnect()
        self.problem = tail(f"Cannot send to {self.name}: {type(error).__name__}: {error}")
        self._sent_at = -math.inf
        if not self._pause:
            logger.error("%s. Its runs stay pending until it answers.", self.problem.rstrip("."))
        name = f"periodic-{self.name}-probe"
        threading.Thread(target=self._probe, name=name, daemon=True).start()

    def _probe(self) -> None:
        while True:
            self._pause = min(self._pause * 2 or tuning.BROKER_PAUSES[0], tuning.BROKER_PAUSES[1])
            if self._closing.wait(self._pause):
                return
            try:
                self.connect()
            except Exception:
                continue
            finally:
                self.disconnect()
            self.problem = ""
            self.context.wake()
            return
