"""Prometheus metrics. Runs are labelled by job, because the number of entries is unbounded."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from django_periodic.beat import Service
from django_periodic.core.discovery import all_jobs
from django_periodic.engine.runs import Outcome
from django_periodic.models import Node
from django_periodic.monitoring.bounded import BoundedQuery, NoAnswerError
from django_periodic.monitoring.health_queries import count_problems
from django_periodic.monitoring.liveness import scheduler_of
from django_periodic.monitoring.probes import QUERY_TIMEOUT, Probes

_DURATIONS = (0.01, 0.1, 1, 10, 60, 300, 1800, 7200)
_DELAYS = (0.01, 0.05, 0.25, 1, 5, 30, 300)
_SHARED = {
    "nodes": ("periodic_nodes", "Live nodes."),
    "failing": ("periodic_entries_failing", "Entries whose latest run failed for good."),
    "broken": ("periodic_entries_broken", "Entries that cannot run as they are written."),
    "overdue": ("periodic_entries_overdue", "Entries that should have started by now."),
    "retired": ("periodic_entries_retired", "Entries that code has lately stopped declaring."),
    "stuck": ("periodic_runs_stuck", "Runs that have gone on for too long."),
    "calls_failed": ("periodic_calls_failed", "Failed calls of jobs that have not recovered."),
    "calls_stranded": ("periodic_calls_stranded", "Due calls whose job no live node knows."),
    "refreshes_failed": ("periodic_refreshes_failed", "Families whose last refresh failed."),
    "waiting": ("periodic_runs_waiting", "Runs that are due and have not started."),
}


class Metrics(Collector):
    """Counts this node's runs as they end, and reads the gauges each time it is scraped."""

    def __init__(self, service: Service, probes: Probes) -> None:
        self._service, self._probes = service, probes
        self._shared = BoundedQuery(self._read_shared, QUERY_TIMEOUT)
        self._registry = registry = CollectorRegistry()
        self._runs = Counter(
            "periodic_runs", "Runs that ended here.", ["job_name", "status"], registry=registry
        )
        self._durations, self._delays = (
            Histogram(name, text, ["job_name"], buckets=buckets, registry=registry)
            for name, text, buckets in (
                ("periodic_run_duration_seconds", "From start to end.", _DURATIONS),
                ("periodic_run_lateness_seconds", "From due time to start.", _DELAYS),
            )
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def observe(self, outcome: Outcome) -> None:
        job = outcome.run.job if outcome.run.job in all_jobs() else "(unknown)"
        self._runs.labels(job, str(outcome.status)).inc()
        if outcome.started_at and outcome.finished_at:
            late = outcome.started_at - outcome.run.due_at
            self._delays.labels(job).observe(max(late.total_seconds(), 0))
        if outcome.duration is not None:
            self._durations.labels(job).observe(max(outcome.duration, 0))

    def render(self, accept: str) -> tuple[bytes, str]:
        """Return the metrics page and its content type."""
        encode, content_type = choose_encoder(accept)
        return encode(self._registry), content_type

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "periodic_tick_age_seconds", "Since the loop last came round.", self._probes.tick_age
        )
        if (scheduler := scheduler_of(self._service)) is None:
            return
        yield GaugeMetricFamily("periodic_runs_active", "Runs under way here.", scheduler.load)
        is_halted = bool(scheduler.stoppage)
        yield GaugeMetricFamily("periodic_halted", "Whether this node starts nothing.", is_halted)
        is_up = not scheduler.outage.cause
        counts: dict[str, int] = {}
        successes: dict[str, datetime | None] = {}
        if is_up and not scheduler.refusal:
            try:
                counts, successes = self._shared.ask()
            except NoAnswerError:
                is_up = False
        yield GaugeMetricFamily("periodic_store_up", "Whether the database or file works.", is_up)
        for key, count in counts.items():
            yield GaugeMetricFamily(*_SHARED[key], count)
        last_success = GaugeMetricFamily(
            "periodic_entry_last_success_timestamp_seconds",
            "When a declared entry's last successful run ended, or zero if none has.",
            labels=["entry"],
        )
        for name, at in successes.items():
            last_success.add_metric([name], at.timestamp() if at else 0)
        yield last_success

    def _read_shared(self) -> tuple[dict[str, int], dict[str, datetime | None]]:
        scheduler, counts = self._service.scheduler, {}
        if scheduler.keeps_history:
            problems = count_problems(scheduler.clock.now(), self._service.settings.overdue_after)
            counts = {"nodes": Node.objects.alive().count(), **asdict(problems)}
        return counts, scheduler.last_successes()
