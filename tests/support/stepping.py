"""Real schedulers on the manual clock, with a pool in which jobs take simulated time."""

from dataclasses import replace
from datetime import timedelta

from django_periodic.beat import DatabaseScheduler
from django_periodic.core.conf import get_settings
from django_periodic.worker.backends.base import Backend, run_in_this_thread
from django_periodic.worker.room import Room


class SimulatedPool(Backend):
    """The `sleep` job holds a slot for its seconds of the manual clock. Others run at once."""

    name = "simulated"

    def __init__(self, host):
        super().__init__(host)
        self.started = []
        self.ends = {}

    def room(self):
        return Room(free=self.host.settings.concurrency - len(self.ends))

    def submit(self, flight):
        ticket, now = flight.ticket, self.host.clock.now()
        self.started.append(replace(ticket, started_at=now))
        if ticket.job == "sleep":
            self.ends[flight] = self.host.clock.monotonic() + ticket.args[0]
        else:
            run_in_this_thread(flight, self.host.clock)
            self.host.report(flight)

    def interrupt(self, flight):
        if flight in self.ends:
            self.end(flight, *flight.halt)

    def end(self, flight, status="succeeded", reason=""):
        del self.ends[flight]
        flight.ticket.end(status, self.host.clock.now(), reason)
        self.host.report(flight)

    def end_what_is_done(self):
        for flight, at in list(self.ends.items()):
            if at <= self.host.clock.monotonic() + 1e-9:
                self.end(flight)


class SteppedNode:
    def __init__(self, clock, scheduler_cls=DatabaseScheduler, **settings):
        self.clock = clock

        def make_pool(host):
            self.pool = SimulatedPool(host)
            return self.pool

        settings = replace(get_settings(), **{"shutdown_grace": timedelta(), **settings})
        self.scheduler = scheduler_cls(settings=settings, clock=clock, sole_backend=make_pool)

    def tick(self):
        """Tick as the service would, until there is reason to wait; return for how long."""
        for _ in range(5000):
            self.pool.end_what_is_done()
            wait = self.scheduler.tick()
            self.scheduler.sync_if_due()
            if not self.scheduler.alarm.wait(0) and wait:
                ends = (at - self.clock.monotonic() for at in self.pool.ends.values())
                return min([wait, *ends])
        raise AssertionError("the scheduler never comes to rest")

    def run_for(self, seconds):
        run_together(self.clock, [self], seconds)

    def stop(self):
        self.scheduler.drain()
        self.scheduler.close()

    def slots(self, entry=None):
        """For each started run, the time of day that it was scheduled for."""
        return [time_of_day(run.scheduled_for) for run in self.runs(entry)]

    def start_times(self, entry=None):
        return [time_of_day(run.started_at) for run in self.runs(entry)]

    def runs(self, entry=None):
        return [run for run in self.pool.started if entry in (None, run.entry_name)]


def time_of_day(instant):
    return (
        f"{instant:%H:%M:%S.%f}".rstrip("0").rstrip(".") if instant.microsecond else f"{instant:%T}"
    )


def run_together(clock, nodes, seconds):
    """Let time pass, through the instant at its end."""
    left = timedelta(seconds=seconds)
    while True:
        wait = timedelta(seconds=min(node.tick() for node in nodes))
        if not left:
            return
        step = min(max(wait, timedelta(microseconds=1)), left)
        clock.advance(step)
        left -= step


#: For tests that span hours: the node wakes only when something is due.
UNHURRIED = {
    "max_interval": timedelta(hours=6),
    "heartbeat": timedelta(hours=6),
    "dead_after": timedelta(days=2),
}
