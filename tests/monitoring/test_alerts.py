import threading
from datetime import timedelta

import pytest
from django.core.mail.backends.locmem import EmailBackend
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_periodic import halt, signals, unhalt
from django_periodic.core.conf import get_settings
from django_periodic.models import Entry
from django_periodic.monitoring.alerts import MAIL_LEASE, RETRY_MAIL_AFTER
from django_periodic.monitoring.looks import Look
from django_periodic.store.database.turns import TurnLostError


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


def test_an_alert_has_the_run_and_the_error(node, alert, raised):
    entry = create(args=["no stock"])
    node.run_for(60)
    alert(), alert()
    [[found]] = raised
    assert (found.kind, found.entry, found.run) == ("failing", entry, entry.runs.get())
    assert found.summary.endswith(f"Run {found.run.pk} ended failed. RuntimeError: no stock")


def test_a_halt_neither_raises_nor_clears_an_overdue_alert(node, clock, alert):
    create("late", job="note")
    node.tick()
    clock.advance(timedelta(minutes=3))
    assert alert() == ['Periodic entry "late" is overdue']
    halt()
    create("held", job="note")
    node.run_for(600)
    assert alert() == []
    unhalt()
    assert alert() == []
    node.tick()
    assert alert() == ['Periodic entry "late" has recovered']


def test_a_node_that_has_lost_its_turn_raises_nothing_more(db, clock):
    slow = Look(get_settings(), clock.now(), is_mailed=False)
    assert slow.begin()
    assert not Look(get_settings(), clock.now(), is_mailed=False).begin()
    assert Look(get_settings(), clock.now() + get_settings().dead_after, is_mailed=False).begin()
    with pytest.raises(TurnLostError), slow.raising():
        pass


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


def test_a_failing_entry_that_is_retired_has_not_recovered(node, alert):
    create()
    node.run_for(60)
    alert()
    Entry.objects.update(retired=True)
    assert alert() == []
    assert Entry.objects.get().alerted is None


def test_hundreds_failing_together_are_one_mail(db, clock, alert, heard, raised, mailoutbox):
    Entry.objects.bulk_create(
        Entry(name=f"e{n}", job="fail", schedule="@daily", failing_since=clock.now())
        for n in range(600)
    )
    assert alert() + alert() == ["Periodic entries: 600 failing"]
    assert "And 550 more" in mailoutbox[0].body
    assert len(set(heard)) == len(heard) == 600
    assert [len(alerts) for alerts in raised] == [600]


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


def test_mail_that_a_dead_node_meant_to_send_is_sent_by_another(node, clock, alert, monkeypatch):
    def die(*args):
        raise SystemExit

    create()
    node.run_for(60)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(EmailBackend, "send_messages", die) or alert()
    assert alert() == []
    clock.advance(MAIL_LEASE)
    assert alert() == ['Periodic entry "e" is failing']


def test_mail_that_a_node_of_the_first_release_left_unsent_is_sent(db, clock, alert, heard):
    in_ten_minutes = int(clock.now().timestamp() + 600) // 10
    create()
    Entry.objects.update(failing_since=clock.now(), alerted=f"f{in_ten_minutes:09d}")
    assert alert() == []
    clock.advance(timedelta(minutes=10))
    assert alert() + alert() == ['Periodic entry "e" is failing']
    assert heard == []  # that node has sent the signal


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
    assert (record.periodic_run_id, record.periodic_status) == (node.runs()[0].id, "failed")
    assert (record.periodic_attempt, record.periodic_duration) == (1, 0)
