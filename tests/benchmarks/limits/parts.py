"""Times the bare loops, and the primitives under them."""

import json
import os
import select
import statistics
import tempfile
import threading
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
from django.db import connections

from tests.benchmarks.limits.loops import (
    Entry,
    OrmBulk,
    OrmGrouped,
    RawPostgres,
    RawSqlite,
    Run,
    now,
)
from tests.benchmarks.trial import CAP, percentile


def report(what, **values):
    values = {k: round(v, 3) if isinstance(v, float) else v for k, v in values.items()}
    print(json.dumps({"what": what, **values, "load": round(os.getloadavg()[0], 1)}), flush=True)


def report_ms(what, seconds, **values):
    p50, p99 = (percentile(seconds, p) * 1000 for p in (50, 99))
    report(what, **values, samples=len(seconds), p50_ms=p50, p99_ms=p99)


def drain(loop, db, n, batch, distinct=False):
    """Claim and finish n due rows in fresh tables; return the durations of both steps."""
    with connections[db].schema_editor() as editor:
        editor.create_model(Entry)
        editor.create_model(Run)
    due, step = now() - timedelta(hours=1), timedelta(milliseconds=distinct)
    Entry.objects.using(db).bulk_create(Entry(next_run_at=due + i * step) for i in range(n))
    connections[db].cursor().execute("ANALYZE entry")
    worker, claims, finishes = loop(db), [], []
    deadline = time.perf_counter() + CAP
    for _ in range(n // batch):
        start = time.perf_counter()
        runs = worker.claim(batch)
        claimed = time.perf_counter()
        worker.finish(runs)
        claims.append(claimed - start)
        finishes.append(time.perf_counter() - claimed)
        if claimed > deadline:
            raise TimeoutError(f"did not finish: {len(claims) * batch} of {n}")
    assert Run.objects.using(db).filter(finished_at__isnull=False).count() == n
    assert not Entry.objects.using(db).filter(next_run_at__lte=now()).exists()
    with connections[db].schema_editor() as editor:
        editor.delete_model(Run)
        editor.delete_model(Entry)
    return claims, finishes


def report_rate(loop, db, n, batch, distinct):
    rounds = [drain(loop, db, n, batch, distinct) for _ in range(3)]
    report(
        loop.__name__,
        db=db,
        batch=batch,
        distinct_due_times=distinct,
        claimed_per_s=round(statistics.median(n / sum(c) for c, _ in rounds)),
        claimed_and_finished_per_s=round(statistics.median(n / sum(c + f) for c, f in rounds)),
    )


def driver(n=10_000):
    report_rate(RawPostgres, "postgres", n, 500, False)


def claim(n=10_000):
    for db, raw in [("postgres", RawPostgres), ("sqlite", RawSqlite)]:
        for loop, batch, distinct in [
            (raw, 100, False),
            (raw, 500, False),
            (raw, 500, True),
            (OrmBulk, 500, False),
            (OrmGrouped, 100, False),
            (OrmGrouped, 500, False),
            (OrmGrouped, 500, True),
        ]:
            report_rate(loop, db, n, batch, distinct)
        for loop in (raw, OrmGrouped):
            report_ms(f"{loop.__name__} one-row claim", drain(loop, db, 500, 1)[0], db=db)


def timed(function, count):
    durations = []
    for _ in range(count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return durations


def wake():
    for what, wait in [
        ("Event.wait", threading.Event().wait),
        ("select", lambda timeout: select.select([], [], [], timeout)),
    ]:
        for timeout, count in [(0.02, 200), (1, 8)]:
            durations = timed(lambda wait=wait, timeout=timeout: wait(timeout), count)
            report_ms(f"{what} overshoot", [d - timeout for d in durations], timeout=timeout)
    with tempfile.TemporaryFile(buffering=0) as file:
        report_ms("fdatasync", timed(lambda: (file.write(b"x" * 4096), os.fdatasync(file)), 300))


def notify():
    params = connections["postgres"].get_connection_params()

    def connect():
        return psycopg.connect(**params, autocommit=True)

    with (
        connect() as listener,
        connect() as sender,
    ):
        listener.execute("LISTEN changed")
        delays = []
        for _ in range(300):
            time.sleep(0.01)
            start = time.perf_counter()
            sender.execute("NOTIFY changed")
            (_,) = listener.notifies(timeout=1, stop_after=1)
            delays.append(time.perf_counter() - start)
    report_ms("NOTIFY to listener", delays)
    report_ms("new connection", timed(lambda: connect().close(), 100))


def cron():
    from croniter import croniter
    from cronsim import CronSim

    start = datetime(2026, 1, 14, 10, 17, 23, tzinfo=ZoneInfo("Europe/Berlin"))
    for expression in ["* * * * *", "*/5 9-17 * * 1-5", "0 3 * * *", "0 0 29 2 *"]:
        parsed, sim = croniter(expression, start), CronSim(expression, start)

        def cached_sim(sim=sim, origin=sim.dt):
            sim.dt = origin  # cronsim has no public way to reuse a parsed expression
            return next(sim)

        calls = {
            "croniter_fresh_us": lambda e=expression: croniter(e, start).get_next(datetime),
            "croniter_cached_us": lambda p=parsed: p.get_next(datetime, start_time=start),
            "cronsim_fresh_us": lambda e=expression: next(CronSim(e, start)),
            "cronsim_cached_us": cached_sim,
        }
        assert len({call() for call in calls.values()}) == 1
        costs = {k: statistics.median(timed(call, 1000)) * 1e6 for k, call in calls.items()}
        report("next fire", expression=expression, **costs)
