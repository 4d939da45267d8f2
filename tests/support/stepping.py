"""Real schedulers on the manual clock, with a pool in which jobs take simulated time.

The timing is that of production: a run is committed a little early, and begins on its instant.
"""

from dataclasses import replace
from datetime import timedelta

from django_periodic.backends.base import Backend, run_in_this_thread
from django_periodic.beat import DatabaseScheduler
from django_periodic.core.conf import get_settings
from django_periodic.engine.admission import Capacity


class SimulatedPool(Backend):
    """The `sleep` job holds a slot for its seconds of the manual clock. Others take no time."""

    name = "simulated"

    def __init__(self, context):
        super().__init__(context)
        self.started = []
        #: The runs that wait for their instant, and when each one that has begun will end.
        self.line, self.ends = [], {}
        self.is_stalled = False

    def capacity(self, job):
        return Capacity(self, self.context.settings.concurrency - len(self.ends) - len(self.line))

    def submit(self, runs):
        self.line += runs
        self.catch_up()

    def interrupt(self, run):
        if run in self.ends:
            self.end(run, *run.stop_request)

    def end(self, run, status="succeeded", reason=""):
        del self.ends[run]
        self.context.report(run.record.ended(status, self.context.clock.now(), reason))

    def at_work(self):
        """The runs whose time is not up. Others have ended, though their node may not know yet."""
        return [run for run, at in self.ends.items() if at > self.context.clock.monotonic()]

    def hand_back_line(self):
        while self.line:
            self.context.report(self.line.pop().record.handed_back())

    def catch_up(self):
        """Begin the runs whose instant has come, and end those whose time is up."""
        clock = self.context.clock
        for run in [] if self.is_stalled else list(self.line):
            if run.expected <= clock.monotonic() + 1e-7:
                self.line.remove(run)
                if not run.may_begin(clock):
                    self.context.report(run.record.handed_back())
                    continue
                self.started.append(run.record._replace(started_at=clock.now()))
                if run.record.job == "sleep":
                    self.ends[run] = clock.monotonic() + run.record.args[0]
                else:
                    self.context.report(run_in_this_thread(run, clock))
        for run, at in list(self.ends.items()):
            if at <= clock.monotonic() + 1e-7:
                self.end(run)

    def next_event_in(self):
        events = [*self.ends.values(), *(run.expected for run in self.line if not self.is_stalled)]
        return min(events, default=float("inf")) - self.context.clock.monotonic()


class SteppedNode:
    def __init__(self, clock, scheduler_cls=DatabaseScheduler, **settings):
        self.clock = clock

        def make_pool(context):
            self.pool = SimulatedPool(context)
            return self.pool

        settings = replace(get_settings(), **{"shutdown_grace": timedelta(), **settings})
        self.scheduler = scheduler_cls(settings=settings, clock=clock, sole_backend=make_pool)

    def tick(self):
        """Tick as the service would, until there is reason to wait; return for how long."""
        for _ in range(5000):
            self.pool.catch_up()
            if wait := self.scheduler.tick():
                self.scheduler.sync_if_due()
            if not self.scheduler.wakeup.wait(0) and wait:
                return min(wait, self.pool.next_event_in())
        raise AssertionError("the scheduler never comes to rest")

    def run_for(self, seconds):
        run_together(self.clock, [self], seconds)

    def begin_shutdown(self):
        """For a job to call: its node is told to stop while it runs."""
        self.scheduler._dispatcher.suspend()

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
