"""Runs jobs in warm child processes, each watched over by a thread of its own."""

import logging
import math
import signal
import threading
import time
from contextlib import suppress

from django_periodic.core.statuses import Status
from django_periodic.core.tickets import Ticket
from django_periodic.schedules import format_duration
from django_periodic.worker.backends.base import Backend, Host
from django_periodic.worker.backends.child import Child, Doorbell
from django_periodic.worker.flight import Flight
from django_periodic.worker.logs import log_run
from django_periodic.worker.room import Room

logger = logging.getLogger("django_periodic")
_LOOK_EVERY = 1.0
_LONGEST_BOOT = 120.0
_PAUSE_AFTER_FAILED_START = 5.0


def _describe_exit(code: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with status {code}"


class ProcessBackend(Backend):
    name = "process"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        concurrency = host.settings.concurrency
        # Without autoscaling, children start as they are needed and then stay.
        self.size, self._fewest = host.settings.autoscale or (concurrency, concurrency)
        self.lock = threading.Lock()
        self.slots: list[Slot] = []
        self.is_closed = False
        if host.settings.autoscale:
            self.make_room(self._fewest)

    def room(self) -> Room:
        with self.lock:
            free = [slot for slot in self.slots if slot.is_free]
            for slot in free:
                slot.offered_at = time.monotonic()
            booting = sum(not slot.is_warm for slot in self.slots)
            growth = 0 if self.problem else self.size - len(self.slots) + booting
        return Room(free=len(free), growth=growth, problem=self.problem)

    def make_room(self, waiting: int) -> None:
        with self.lock:
            waiting -= sum(slot.flight is None for slot in self.slots)
            for _ in range(min(waiting, self.size - len(self.slots))):
                self.slots.append(slot := Slot(self))
                slot.start()

    def submit(self, flight: Flight) -> None:
        with self.lock:
            if slot := next((slot for slot in self.slots if slot.is_free), None):
                slot.flight = flight
                slot.doorbell.ring()
                return
        flight.ticket.hand_back()  # the child that it was meant for has died since
        self.host.report(flight)

    def interrupt(self, flight: Flight) -> None:
        for slot in list(self.slots):
            if slot.flight is flight:
                slot.doorbell.ring()

    def close(self) -> None:
        self.is_closed = True
        slots = list(self.slots)
        for slot in slots:
            slot.doorbell.ring()
        for slot in slots:
            slot.join(5)

    def dismiss_if_spare(self, slot: "Slot") -> bool:
        now, quiet_spell = time.monotonic(), self.host.settings.autoscale_idle.total_seconds()
        with self.lock:
            is_quiet = now - slot.idle_since > quiet_spell and now - slot.offered_at > 0.2
            if is_spare := is_quiet and slot.is_free and len(self.slots) > self._fewest:
                self.slots.remove(slot)
            return is_spare


class Slot(threading.Thread):
    """Keeps one child alive, replacing it when it dies, is killed, or has served its runs."""

    def __init__(self, pool: ProcessBackend) -> None:
        super().__init__(name="periodic-process", daemon=True)
        self._pool, self._host = pool, pool.host
        self.doorbell = Doorbell()
        self.flight: Flight | None = None
        self.is_warm = False
        self.idle_since = self.offered_at = time.monotonic()

    @property
    def is_free(self) -> bool:
        return self.is_warm and self.flight is None

    def run(self) -> None:
        while not self._pool.is_closed and self in self._pool.slots:
            try:
                self._keep_one_child()
            except Exception as error:  # the slot must outlive it, and its run must be reported
                self.is_warm = False
                if flight := self.flight:
                    flight.ticket.end(Status.FAILED, self._host.clock.now(), repr(error))
                    self._let_go()
                self._note_failed_start(f"could not be run: {error!r}")
        self.doorbell.close()

    def _keep_one_child(self) -> None:
        child = Child(self.doorbell)
        try:
            if self._await_boot(child):
                self._serve(child)
            elif not self._pool.is_closed:
                fate = _describe_exit(child.kill()) if child.has_exited else "hung"
                self._note_failed_start(f"{fate} while starting")
        finally:
            child.kill()

    def _note_failed_start(self, cause: str) -> None:
        if not self._pool.problem:
            logger.error("A worker process %s; its runs stay pending.", cause)
        self._pool.problem = f"A worker process {cause}."
        deadline = time.monotonic() + _PAUSE_AFTER_FAILED_START
        while time.monotonic() < deadline and not self._pool.is_closed:
            time.sleep(0.1)

    def _await_boot(self, child: Child) -> bool:
        deadline = time.monotonic() + _LONGEST_BOOT
        while not child.listen(_LOOK_EVERY):
            if child.has_exited or self._pool.is_closed or time.monotonic() > deadline:
                return False
        self.is_warm, self.idle_since, self._pool.problem = True, time.monotonic(), ""
        self._host.wake()
        return True

    def _serve(self, child: Child) -> None:
        runs_left = self._host.settings.max_runs_per_child
        while self.is_warm and not child.has_exited and not self._pool.is_closed:
            if flight := self.flight:
                runs_left -= 1
                is_fit = self._supervise(child, flight)
                self.is_warm, self.idle_since = is_fit and runs_left > 0, time.monotonic()
                self._let_go()
            elif self._pool.dismiss_if_spare(self):
                break
            else:
                child.listen(_LOOK_EVERY)
        with self._pool.lock:
            self.is_warm = False
        if self.flight:
            self.flight.ticket.hand_back()
            self._let_go()
        child.retire(1)

    def _let_go(self) -> None:
        flight, self.flight = self.flight, None
        if flight:
            self._host.report(flight)

    def _supervise(self, child: Child, flight: Flight) -> bool:
        """See one run through; return whether the child is fit for another."""
        ticket, clock = flight.ticket, self._host.clock
        clock.sleep_until(flight.start_at)
        ticket.started_at = clock.now()
        try:
            child.send(ticket)
        except OSError:
            ticket.hand_back()
            return False
        reply, was_asked = self._await_reply(child, flight)
        if reply:
            ticket.status, ticket.error, ticket.result = reply.status, reply.error, reply.result
        exit_code = child.kill() if was_asked or not reply else 0
        ticket.output, ticket.finished_at = child.printed.text(), clock.now()
        if was_asked and flight.halt:
            ticket.status, ticket.reason = flight.halt
        elif not reply:
            ticket.error = f"The worker process {_describe_exit(exit_code)}."
            ticket.status, ticket.reason = Status.FAILED, ticket.error
        if not (reply and ticket.status == Status.FAILED):
            log_run(ticket)
        return bool(reply) and not was_asked

    def _await_reply(self, child: Child, flight: Flight) -> tuple[Ticket | None, bool]:
        """The child's account if it gives one, and whether it was asked to stop."""
        timeout = flight.ticket.policy.timeout
        ask_at = time.monotonic() + timeout.total_seconds() if timeout else math.inf
        kill_at = math.inf
        while not child.has_exited and not self._pool.is_closed:
            now = time.monotonic()
            if timeout and now >= ask_at and not flight.halt:
                limit = format_duration(timeout)
                flight.halt = (Status.TIMED_OUT, f"It ran for longer than its timeout of {limit}.")
            if flight.halt and kill_at == math.inf:
                child.ask_to_stop()
                ask_at, kill_at = math.inf, now + self._host.settings.kill_grace.total_seconds()
            if now >= kill_at:
                break
            if messages := child.listen(min(ask_at - now, kill_at - now, _LOOK_EVERY)):
                return messages[0], kill_at < math.inf
        return None, kill_at < math.inf
