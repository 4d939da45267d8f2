"""One alert speaks for all the members of a family that are in the same trouble."""

from datetime import timedelta

from django_periodic import halt, unhalt
from django_periodic.models import Entry, Run
from tests.admin.pages import text, url
from tests.management.conftest import periodic

RARELY = {"refresh_every": timedelta(days=1)}


def about(*news):
    return [f'Periodic family "digest" {each}' for each in news]


def test_failing_members_are_one_alert_and_one_recovery(
    start_family, bad, alert, raised, heard, mailoutbox
):
    bad.update([2, 3])
    (node := start_family(node=RARELY)).run_for(600)
    assert alert() + alert() == about("has 2 failing members")
    ((one,),) = raised
    assert (one.kind, one.family, one.entry, heard) == ("failing", "digest", None, [])
    assert 'One of them is "digest:2"' in one.summary
    assert "Traceback" in mailoutbox[0].body
    bad.remove(2), node.run_for(600)
    assert alert() == []
    bad.clear(), node.run_for(600)
    assert alert() + alert() == about("has no failing member any more")


def test_a_member_that_always_fails_does_not_hide_the_next(start_family, bad, alert):
    bad.add(1)
    (node := start_family(node=RARELY, schedule="every 30m")).run_for(1800)
    assert alert() == about("has 1 failing member")
    bad.add(2), node.run_for(1800)
    assert alert() == []
    node.run_for(1800)
    assert alert() == about("has 2 failing members")
    node.run_for(3600)
    assert alert() == []


def test_overdue_members_name_their_queue_and_a_halt_is_no_recovery(
    start_family, alert, raised, clock
):
    light = {"queues": {"default": None}}
    start_family(node=RARELY | light, queue="heavy").run_for(700)
    assert alert(**light) == about("has 3 overdue members")
    assert "serves the queue 'heavy'" in raised[0][0].summary
    halt(), clock.advance(timedelta(seconds=1))
    assert alert(**light) == []
    unhalt(), start_family(node=RARELY, queue="heavy").run_for(70)
    assert alert() == about("has no overdue member any more")


def test_stuck_members_are_one_alert(start_family, keys, alert, admin_client):
    keys[:] = [9000, 9001]
    (node := start_family(node=RARELY, job="sleep", stuck_after="1m")).run_for(700)
    assert alert(heartbeat=timedelta()) + alert() == about("has 2 stuck members")
    assert "2 members are stuck." in text(admin_client.get(url("entry_overview")))
    Run.objects.revoke(terminate=True), node.tick()
    assert alert() == about("has no stuck member any more")


def test_a_for_each_that_raises_is_trouble_everywhere_until_it_works(
    start_family, bad, alert, raised, admin_client
):
    node = start_family(for_each=lambda: [1 // (not bad)])
    bad.add("anything"), node.run_for(120)
    assert alert() + alert() == about("could not be refreshed")
    assert (raised[0][0].kind, "ZeroDivision" in raised[0][0].summary) == ("refresh_failed", True)
    assert "ZeroDivisionError" in text(admin_client.get(url("entry_overview")))
    assert "ZeroDivisionError" in periodic("list").out
    assert "Families whose refresh failed: 1." in periodic("health").out
    bad.clear(), node.run_for(60)
    assert alert() == about("is refreshed again")
    assert periodic("health").out.startswith("Healthy")


def test_a_for_each_that_hangs_is_announced_and_so_is_its_return(
    start_family, clock, alert, raised
):
    nodes, announced = [], []

    def hang():
        for _ in range(3 * len(nodes)):
            clock.advance(timedelta(seconds=110))
            nodes[0].scheduler.tick()  # as its loop does meanwhile
            announced.append(alert())
        return [1]

    beating = {"heartbeat": timedelta(seconds=100), "overdue_after": timedelta(minutes=5)}
    nodes.append(start_family(for_each=hang, schedule="@yearly", node=beating))
    nodes[0].run_for(60)
    assert announced == [[], [], about("could not be refreshed")]
    assert "for_each has made no progress for over 5m on " in raised[0][0].summary
    assert alert() == about("is refreshed again")


def test_members_leave_quietly_unless_many_or_all_go_at_once(start_family, keys, alert):
    keys += range(4, 22)
    node = start_family()
    for left, news in ((12, []), (2, ["has retired 10 members"]), (0, ["has retired 2 members"])):
        del keys[left:]
        node.run_for(60)
        assert alert() + alert() == about(*news)


def test_a_family_that_code_drops_is_one_alert(start_family, start_node, settings, alert, clock):
    node = start_family()
    Entry.objects.get(name="digest:1").run_now()
    node.tick(), node.stop(), clock.advance(timedelta(seconds=1))
    settings.PERIODIC = {}
    (node := start_node()).tick()
    assert alert() + alert() == about("is retired")
    assert periodic("health", "--json").json["retired"] == 1
    node.stop(), clock.advance(timedelta(seconds=1)), start_family()
    assert alert() == about("is declared again")


def test_members_add_no_series_to_the_metrics(start_family):
    node = start_family({"single": {"job": "note", "schedule": "@daily"}})
    assert list(node.scheduler.last_successes()) == ["single"]
