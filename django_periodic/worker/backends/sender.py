"""Hands runs to another system, from a thread of its own, and rides out its outages."""

import logging
import math
import socket
import threading
import time
from abc import abstractmethod

from django_periodic.core.discovery import get_job
from django_periodic.core.payloads import tail
from django_periodic.core.registry import JobDefinition
from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.worker.backends.base import Host
from django_periodic.worker.backends.pool import Pool
from django_periodic.worker.flight import Flight
from django_periodic.worker.logs import log_run
from django_periodic.worker.room import START_WINDOW, Room

logger = logging.getLogger("django_periodic")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
#: After this many idle seconds, make sure of the other side again. An outage then shows before
#: anything is sent, and not as a send whose fate is unknown.
_TRUSTED_FOR = 0.25
_SHORT_LINE = 4


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, ConnectionRefusedError | socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None


class Sender(Pool):
    def __init__(self, host: Host) -> None:
        super().__init__(host, size=1)
        self._closing = threading.Event()
        self._sent_at = -math.inf
        #: The wait before the next probe. It grows until a send works, and is then zero.
        self._pause = 0.0

    @property
    def has_just_sent(self) -> bool:
        return time.monotonic() - self._sent_at < _TRUSTED_FOR

    @abstractmethod
    def connect(self) -> None:
        """Make sure that the other side answers. If this raises, nothing has been sent."""

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    def send(self, ticket: Ticket, job: JobDefinition) -> None:
        """Publish it, and set its `remote_id`."""

    @abstractmethod
    def is_outage(self, error: Exception) -> bool:
        """Whether an error in sending is the broker's, and not this one run's."""

    @abstractmethod
    def can_resend(self, job: JobDefinition) -> bool:
        """Whether sending it again, unsure of the first time, cannot start it twice."""

    @abstractmethod
    def will_report(self, job: JobDefinition) -> bool: ...

    def room(self) -> Room:
        room = Room(free=0, problem=self.problem) if self.problem else super().room()
        room.is_remote, room.can_resend = True, self.can_resend
        return room

    def begin(self) -> None:
        """Let a line be sent first; else the loop would commit it in dribs and drabs."""
        self._line_emptied.clear()
        super().begin()
        if len(self._line) > _SHORT_LINE:
            self._line_emptied.wait(START_WINDOW)

    def close(self) -> None:
        self._closing.set()
        super().close()

    def perform(self, flight: Flight) -> None:
        ticket, clock = flight.ticket, self.host.clock
        if self.problem or not self._is_reachable():
            ticket.hand_back(self.problem)
            return
        clock.sleep_until(flight.start_at)
        began, job = clock.monotonic(), get_job(ticket.job)
        try:
            self.send(ticket, job)
        except Exception as error:
            if not self.is_outage(error):
                raise
            self._begin_outage(error)
            if ticket.is_resendable or _never_connected(error):
                ticket.hand_back(self.problem)
            else:
                ticket.end(Status.LOST, clock.now(), f"It may have been sent. {self.problem}")
        else:
            self._await_report(ticket, self.host.keeps_history and self.will_report(job))
            self.note_duration(job.name, began)
            if self._pause:
                logger.warning("Sending to %s works again.", self.name)
            self._sent_at, self._pause = time.monotonic(), 0
        log_run(ticket)

    def _await_report(self, ticket: Ticket, is_expected: bool) -> None:
        now = self.host.clock.now()
        if is_expected:
            give_up = now + self.host.settings.report_timeout
            ticket.report_by = min(give_up, ticket.expires_at or give_up)
        else:
            ticket.end(Status.SENT, now)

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
        threading.Thread(
            target=self._probe, name=f"periodic-{self.name}-probe", daemon=True
        ).start()

    def _probe(self) -> None:
        while True:
            self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
            if self._closing.wait(self._pause):
                return
            try:
                self.connect()
            except Exception:
                continue
            finally:
                self.disconnect()
            self.problem = ""
            self.host.wake()
            return
