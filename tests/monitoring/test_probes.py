"""Probes, metrics and the ping, with a service whose ticks the test makes up."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError
from prometheus_client.parser import text_string_to_metric_families

from django_periodic.beat import Service
from django_periodic.core.conf import get_settings
from django_periodic.models import Entry
from django_periodic.monitoring import probes as probing
from django_periodic.monitoring import server
from django_periodic.monitoring.bounded import BoundedQuery, NoAnswerError
from django_periodic.monitoring.metrics import Metrics
from django_periodic.monitoring.ping import Pinger
from django_periodic.monitoring.probes import Probes
from tests.monitoring.conftest import get


def make_service(clock, scheduler="memory", **changes):
    service = Service(scheduler_cls=scheduler, settings=replace(get_settings(), **changes))
    service.scheduler = service.get_scheduler(lazy=True)
    service.ticked_at = clock.monotonic()
    return service


def pass_time(clock, seconds):
    clock.advance(timedelta(seconds=seconds))


def verdicts(probes):
    return probes.liveness().is_ok, probes.readiness().is_ok


def test_a_loop_that_stops_ticking_fails_both_probes(transactional_db, clock):
    probes = Probes(make_service(clock, "database"), clock.monotonic)
    pass_time(clock, 30)
    assert verdicts(probes) == (True, True)
    pass_time(clock, 1)
    assert verdicts(probes) == (False, False)


def test_a_loop_may_sleep_for_its_whole_interval(clock):
    probes = Probes(make_service(clock, max_interval=timedelta(minutes=5)), clock.monotonic)
    pass_time(clock, 320)
    assert verdicts(probes) == (True, True)
    pass_time(clock, 20)
    assert verdicts(probes) == (False, False)


def test_a_node_that_starts_drains_or_meets_an_outage_is_alive_but_not_ready(clock):
    starting, draining, cut_off = (make_service(clock) for _ in range(3))
    starting.ticked_at = None
    draining.stop()
    draining.ticked_at = -3600
    cut_off.scheduler.outage.note_failure(OSError("password=secret"))
    for service in (starting, draining, cut_off):
        assert verdicts(probes := Probes(service, clock.monotonic)) == (True, False)
        assert "secret" not in probes.readiness().text


def test_a_loop_held_up_by_the_database_is_alive_until_well_after_it_returns(clock, monkeypatch):
    faults = [OperationalError("gone")]

    def touch_tables():
        if faults:
            raise faults[0]

    monkeypatch.setattr(probing, "touch_tables", touch_tables)
    probes = Probes(make_service(clock, "database"), clock.monotonic)
    pass_time(clock, 3600)
    assert verdicts(probes) == (True, False)
    faults.clear()
    assert verdicts(probes) == (True, False)
    pass_time(clock, 31)
    assert verdicts(probes) == (False, False)


def test_questions_that_hang_do_not_pile_up():
    thaw, asked = threading.Event(), []
    query = BoundedQuery(lambda: asked.append(1) or thaw.wait(), timeout=1e-9)
    try:
        for _ in range(50):
            with pytest.raises(NoAnswerError, match="did not answer"):
                query.ask()
        assert len(asked) <= 4
    finally:
        thaw.set()


def test_metrics_count_runs_by_job_and_entries_in_trouble(transactional_db, node):
    service = Service()
    service.scheduler = node.scheduler
    metrics = Metrics(service, Probes(service))
    node.scheduler.observers.append(metrics.observe)
    for name in "ab":
        Entry.objects.create(name=name, job="fail", schedule="every 1m")
    Entry.objects.create(name="slow", job="sleep", args=[90], schedule="every 1m")
    node.run_for(180)

    families = text_string_to_metric_families(metrics.render("")[0].decode())
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert found["periodic_runs_total", "fail", "failed"] == 6
    assert found["periodic_runs_total", "sleep", "skipped"] == 1
    assert found["periodic_run_duration_seconds_sum", "sleep"] == 90
    gauges = ("entries_failing", "entries_overdue", "runs_active", "nodes", "store_up")
    assert [found[f"periodic_{name}",] for name in gauges] == [2, 0, 1, 1, 1]


def test_probes_work_without_the_metrics_extra(clock, monkeypatch):
    monkeypatch.setattr(server, "find_spec", lambda name: None)
    service = Service(scheduler_cls="memory")
    with server.serving_probes(service, "127.0.0.1", 0) as url:
        port = int(url.rpartition(":")[2])
        assert get(port, "/livez?x=1") == (200, "Alive.\n")
        assert get(port, "/readyz") == (503, "Starting.\n")
        assert get(port, "/")[0] == 404
        assert "[metrics]" in get(port, "/metrics")[1]


def test_runbeat_refuses_a_port_that_it_cannot_use(switch):
    for flags, cause in (
        (["--probe-port", switch.server_port], "Cannot serve probes"),
        (["--probe-port", 70000], "from 0 to 65535"),
        (["--probe-host", "127.0.0.1"], "needs --probe-port"),
    ):
        with pytest.raises(CommandError, match=cause):
            call_command("runbeat", "-S", "memory", *map(str, flags))


def test_the_switch_is_pinged_only_while_ticks_complete(clock, switch):
    service = make_service(clock)
    pinger = Pinger(service, switch.url, clock.monotonic)

    def pings_after(seconds, ticks_until):
        service.ticked_at = clock.monotonic() + ticks_until
        pass_time(clock, seconds)
        pinger.step()
        return len(switch.pings)

    assert pings_after(0, 0) == 1
    assert pings_after(59, 59) == 1
    assert pings_after(1, 1) == 2
    assert pings_after(60, 1) == 2
    service.scheduler.outage.note_failure(OSError())
    assert pings_after(60, 60) == 2
    service.scheduler.outage.note_success()
    assert pings_after(1, 1) == 3


def test_a_failed_ping_is_retried_and_its_url_stays_out_of_the_log(clock, switch, caplog):
    switch.status = 500
    pinger = Pinger(make_service(clock), switch.url.replace("//", "//a:b@"), clock.monotonic)
    for _ in range(2):
        pinger.step()
        pass_time(clock, 10)
    assert switch.pings == [("/secret", "Basic YTpi")] * 2
    assert caplog.text.count("PING_URL failed") == 1
    assert "secret" not in caplog.text
