import threading
from dataclasses import replace
from datetime import timedelta

import django
import pytest
from django.core.mail.backends.locmem import EmailBackend
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_periodic import signals
from django_periodic.core.conf import get_settings
from django_periodic.models import Entry
from django_periodic.monitoring import alert_state
from django_periodic.monitoring.alerts import RETRY_MAIL_AFTER, send_alerts
from tests.monitoring.conftest import ADMINS


@pytest.fixture
def alert(settings, clock, mailoutbox):
    """Looks for alerts, and returns the subjects of the mail that this sent."""
    settings.ADMINS, settings.EMAIL_SUBJECT_PREFIX = ADMINS, ""
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": f"{EmailBackend.__module__}.EmailBackend"}}

    def look(**changes):
        before = len(mailoutbox)
        send_alerts(replace(get_settings(), **changes), clock.now())
        return [mail.subject for mail in mailoutbox[before:]]

    return look


@pytest.fixture
def heard():
    events, receivers = [], {}
    for kind in ("failing", "overdue", "recovered"):
        signal = getattr(signals, f"entry_{kind}")
        receivers[signal] = lambda entry, kind=kind, **_: events.append((kind, entry.name))
        signal.connect(receivers[signal])
    yield events
    for signal, receiver in receivers.items():
        signal.disconnect(receiver)


def create(name="e", job="fail", schedule="every 1m", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def test_one_mail_when_it_starts_failing_and_one_when_it_recovers(node, alert, heard, mailoutbox):
    create(args=["no stock"])
    node.run_for(60)
    assert alert() == ['Periodic entry "e" is failing']
    assert "RuntimeError: no stock" in mailoutbox[0].body
    node.run_for(120)
    assert alert() == []

    Entry.objects.update(job="note")
    node.run_for(60)
    assert alert() == ['Periodic entry "e" has recovered']
    assert alert() == []
    assert heard == [("failing", "e"), ("recovered", "e")]
    assert Entry.objects.get().alerted is None


def test_a_failure_that_a_retry_mends_is_no_news(node, alert):
    create(job="fail_until", args=[2], retry_delay="10s")
    node.run_for(61)
    assert Entry.objects.get().last_status == "failed"
    assert alert() == []


def test_an_entry_that_nobody_claims_is_overdue_until_somebody_does(node, clock, alert, heard):
    create(job="note")
    node.tick()
    clock.advance(timedelta(seconds=120))
    assert alert() == []
    clock.advance(timedelta(seconds=1))
    assert alert() + alert() == ['Periodic entry "e" is overdue']
    node.tick()
    assert alert() == ['Periodic entry "e" has recovered']
    assert heard == [("overdue", "e"), ("recovered", "e")]


def test_waiting_for_a_slot_is_overdue_but_a_long_run_is_not(start_node, alert):
    node = start_node(concurrency=1)
    create("long", job="sleep", args=[300], schedule="at 2027-01-04 00:00:10")
    create("starved", job="note", schedule="at 2027-01-04 00:00:20")
    node.run_for(100)
    assert alert() + alert() == ['Periodic entry "starved" is overdue']
    assert [entry.name for entry in Entry.objects.overdue()] == ["starved"]
    node.run_for(300)
    assert alert() == ['Periodic entry "starved" has recovered']


def test_a_broken_entry_is_failing_until_it_is_mended(node, alert, mailoutbox):
    Entry.objects.bulk_create([Entry(name="a\r\nBcc: b@example.com", job="note", schedule="x")])
    node.tick()
    assert alert() == ['Periodic entry "a\\r\\nBcc: b@example.com" is failing']
    assert "It is broken" in mailoutbox[0].body
    assert mailoutbox[0].recipients() == ["ops@example.com"]
    Entry.objects.update(name="e", schedule="@daily")
    node.tick()
    assert alert() == ['Periodic entry "e" has recovered']


def test_a_retired_entry_is_forgotten_in_silence(node, alert):
    create()
    node.run_for(60)
    alert()
    Entry.objects.update(retired=True)
    assert alert() == []
    assert Entry.objects.get().alerted is None


def test_hundreds_failing_together_are_one_mail(db, clock, alert, heard, mailoutbox):
    Entry.objects.bulk_create(
        Entry(name=f"e{n}", job="fail", schedule="@daily", failing_since=clock.now())
        for n in range(600)
    )
    assert alert() + alert() == ["Periodic entries: 600 failing"]
    assert "And 550 more" in mailoutbox[0].body
    assert len(set(heard)) == len(heard) == 600


def test_mail_that_fails_is_sent_later_and_its_signal_once(node, clock, alert, heard, monkeypatch):
    def refuse(*args):
        raise ConnectionRefusedError

    create()
    node.run_for(60)
    with monkeypatch.context() as patch:
        patch.setattr(EmailBackend, "send_messages", refuse)
        assert alert() == []
    assert alert() == []
    clock.advance(RETRY_MAIL_AFTER)
    assert alert() + alert() == ['Periodic entry "e" is failing']
    assert heard == [("failing", "e")]


def test_mail_that_a_dead_node_meant_to_send_is_sent_by_another(node, clock, alert):
    create()
    node.run_for(60)
    assert list(alert_state.record_changes(clock.now()))
    assert alert_state.lease_unmailed(clock.now())
    assert alert() == []
    clock.advance(alert_state.LEASE)
    assert alert() == ['Periodic entry "e" is failing']


def test_nodes_that_look_at_once_send_one_mail(transactional_db, clock, alert, heard, mailoutbox):
    Entry.objects.filter(pk=create().pk).update(failing_since=clock.now())
    together = threading.Barrier(4)

    def look():
        together.wait()
        alert()
        connections.close_all()

    threads = [threading.Thread(target=look) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(mailoutbox), heard) == (1, [("failing", "e")])


def test_signals_go_on_when_mail_is_turned_off(node, alert, heard):
    create()
    node.run_for(60)
    assert alert(mail_admins=False) == []
    assert heard == [("failing", "e")]


def test_a_receiver_that_raises_stops_neither_signals_nor_mail(node, alert, heard):
    def clumsy(**kwargs):
        raise ValueError

    signals.entry_failing.connect(clumsy)
    create("a")
    create("b")
    node.run_for(60)
    try:
        assert "Periodic entries: 2 failing" in alert()
    finally:
        signals.entry_failing.disconnect(clumsy)
    assert sorted(heard) == [("failing", "a"), ("failing", "b")]


def test_it_costs_one_query_when_nothing_is_wrong(node, alert):
    create(job="note")
    node.run_for(60)
    with CaptureQueriesContext(connection) as queries:
        assert alert() == []
    assert len([query for query in queries if "SAVEPOINT" not in query["sql"]]) == 1


def test_an_entry_pauses_itself_and_the_mail_says_so(node, alert, mailoutbox):
    create("patient", pause_after_failures=3)
    create("hasty", pause_after_failures=1)
    node.run_for(60)
    alert()
    assert "Paused itself after 1 failed" in mailoutbox[0].body
    assert "will pause itself after 3" in mailoutbox[0].body
    node.run_for(600)
    assert (len(node.runs("hasty")), len(node.runs("patient"))) == (1, 3)
    assert not Entry.objects.filter(enabled=True).exists()
    assert alert() == []


def test_a_failure_is_logged_with_its_exception(node, caplog):
    create(args=["no stock"])
    node.run_for(60)
    [record] = [record for record in caplog.records if record.levelname == "ERROR"]
    assert (record.exc_info[1].args, record.periodic_entry) == (("no stock",), "e")
