"""Ticks a real scheduler through each kind of work, and asks for the plan of every statement."""

import logging
import re
import statistics
import time
from collections import defaultdict
from datetime import timedelta

from django.db import connection

from django_periodic import clock
from django_periodic.beat import DatabaseScheduler
from django_periodic.explaining import explain
from django_periodic.models import Entry
from django_periodic.monitoring.alerts import send_alerts
from tests.benchmarks.filling import fill_calls, fill_entries, fill_history
from tests.benchmarks.jobs import dispatched
from tests.benchmarks.population import Group, idle_entries

#: Entries and runs, under their names and the aliases that queries give them.
_LARGE = r"(?:django_periodic_(?:entry|run)|[TUV]\d+|head|old)"
#: Longer than a heartbeat, so that recovery has its turn.
_SECONDS = 7


def fill_tables(count, job):
    fill_entries(idle_entries(count).placed(int(time.time())), job)
    # The oldest hundreds of each entry's thousand runs are past keeping.
    fill_history(count, job, age=timedelta(days=7, seconds=100))
    fill_calls(count, job, clock.now() + timedelta(days=1))


def _verdict(sql, params):
    """Asked inside the statement's own transaction, whose planner settings then apply."""
    cursor = connection.create_cursor()
    prefix = "EXPLAIN QUERY PLAN" if connection.vendor == "sqlite" else "EXPLAIN"
    cursor.execute(f"{prefix} {sql}", params)
    rows = cursor.fetchall()
    cursor.close()
    halts = "|".join(re.findall(r'_halt["`] (\w+)', sql)) or "halt"  # a handful of rows
    large = rf"(?!(?:{halts})\b){_LARGE}"
    if connection.vendor == "mysql":
        ways = {way for _, _, table, way, *_ in rows if re.fullmatch(large, table or "")}
        return "SCANS TABLE" if "ALL" in ways else "walks index" if "index" in ways else ""
    plan = "\n".join(row[-1] for row in rows)
    if re.search(rf"Seq Scan on {large}\b|^SCAN {large}$", plan, re.MULTILINE):
        return "SCANS TABLE"
    return "walks index" if re.search(rf"SCAN {large} USING", plan) else ""


def _shape(sql):
    """The statement, less its column lists and whatever grows with the batch."""
    sql = " ".join(re.sub(r'["`]|django_periodic_', "", sql).split())
    sql = re.sub(r"%s|\b\d+\b", "?", sql)
    sql = re.sub(r"\?(, ?\?)+", "?", sql)
    sql = re.sub(r"( UNION ALL SELECT \?)+| VALUES .*", "", sql)
    return re.sub(r"([\w.]+(?: AS \w+| = [\w.?]+)?, ){4,}", "..., ", sql)


class Recorder:
    def __init__(self):
        self.milliseconds, self.verdicts = defaultdict(list), defaultdict(set)

    def __call__(self, execute, sql, params, many, context):
        """Take apart the statements that were to be sent together."""
        *earlier, last = re.split(r";\n(?=[A-Z(])", sql)
        for statement in earlier:
            count = statement.count("%s")
            self._record(execute, statement, params[:count], many, context)
            params = params[count:]
        return self._record(execute, last, params, many, context)

    def _record(self, execute, sql, params, many, context):
        if "django_periodic_" not in sql or "information_schema" in sql or "sqlite_master" in sql:
            return execute(sql, params, many, context)
        shape = _shape(sql)
        if not shape.startswith("INSERT"):
            self.verdicts[shape].add(_verdict(sql, params[0] if many else params))
        began = time.perf_counter()
        try:
            return execute(sql, params, many, context)
        finally:
            self.milliseconds[shape].append((time.perf_counter() - began) * 1000)

    def print(self):
        print(f"{'calls':>6} {'median ms':>10} {'worst ms':>9}  {'plan':12} statement")
        for shape, times in sorted(self.milliseconds.items(), key=lambda item: -max(item[1])):
            verdict = min(filter(None, self.verdicts[shape]), default="no scan")
            figures = f"{len(times):6} {statistics.median(times):10.2f} {max(times):9.2f}"
            print(f"{figures}  {verdict:12} {shape}")


def _make_work(job):
    """A burst, an entry that overlaps itself, edits, a pause that ends, and calls."""
    now = time.time()
    fill_entries(Group("job", 1500, now + 2), job)
    overlapping = {"job": "bench.spin", "kwargs": {"seconds": 0.6}, "overlap": "queue"}
    fill_entries(Group("spin", 1, int(now), every=0.5, fields=overlapping), job)
    Entry.objects.filter(name__in=["idle1", "idle2"]).update(schedule="every 1s", priority=1)
    Entry.objects.filter(name="idle3").pause(until=clock.now() + timedelta(seconds=3))
    dispatched.enqueue("call")
    dispatched.using(countdown=3).enqueue("call")
    dispatched.using(eta=clock.now() - timedelta(hours=1), expires="1s").enqueue("call")


def explain_ticks(job):
    logging.disable(logging.WARNING)  # the skips and waits are meant
    _make_work(job)
    recorder, scheduler = Recorder(), DatabaseScheduler()
    with connection.execute_wrapper(recorder):
        end = time.monotonic() + _SECONDS
        while time.monotonic() < end:
            wait = scheduler.tick()
            scheduler.sync_if_due()
            scheduler.wakeup.wait(wait)
        send_alerts(scheduler.settings, clock.now() + timedelta(minutes=2))
        explain(Entry.objects.get(name="idle5"))
        scheduler.drain()
        scheduler.close()
    recorder.print()
