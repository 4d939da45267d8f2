import re
from datetime import timedelta
from itertools import product

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_periodic.models import Entry
from django_periodic.models.states import State
from tests.admin.pages import (
    as_planned,
    inputs,
    make_declared,
    make_entry,
    make_node,
    make_run,
    text,
    update,
    url,
)

pytestmark = pytest.mark.usefixtures("clock", "db")
HOUR = timedelta(hours=1)


def every_page(entry, run, node):
    lists = ("entry_overview", "entry_changelist", "entry_add", "run_changelist", "node_changelist")
    own = ("entry_change", "entry_pause", "entry_delete", "entry_history")
    return [
        *map(url, lists),
        *(url(name, entry) for name in own),
        url("run_change", run),
        url("node_change", node),
    ]


def test_each_state_is_shown_and_can_be_filtered_for(admin_client, clock):
    soon = clock.now() + HOUR
    as_planned(make_entry("active"), next_run_at=soon)
    as_planned(make_entry("paused", enabled=False))
    make_run(as_planned(make_entry("running"), next_run_at=soon), "running")
    as_planned(make_entry("overdue"), next_run_at=clock.now() - HOUR)
    as_planned(make_entry("broken"), error="It is bad.")
    as_planned(make_entry("finished"), next_run_at=None)
    as_planned(make_entry("retired"), retired=True)
    for state in Entry.objects.values_list("name", flat=True):
        response = admin_client.get(url("entry_changelist"), {"state": state})
        assert [entry.name for entry in response.context["cl"].result_list] == [state]
        assert f"{state} note {state}" in text(response)


def test_an_edit_that_no_node_has_seen_shows_what_will_come_of_it(admin_client, clock):
    entry = as_planned(make_entry(), next_run_at=clock.now() + HOUR, error="Was bad.")
    update(entry, schedule="0 2 * * monday")
    page = text(admin_client.get(url("entry_changelist")))
    assert "active At 02:00 on Monday 0 2 * * monday UTC Mon 4 Jan, 02:00 UTC in 2h" in page


@pytest.mark.parametrize(
    ("column", "raw", "cause"),
    [
        ("schedule", "0 0 31 2 *", "never"),
        ("schedule", "whenever you like", "not a schedule"),
        ("timezone", "Mars/Olympus", "unknown time zone"),
        ("job", "os.system", "No job is named"),
        ("args", '{"a": 1}', "not a JSON list"),
        ("catch_up", "some", "not one of"),
    ],
)
def test_a_bad_row_loads_with_its_raw_text_and_error(admin_client, column, raw, cause):
    entry = make_entry()
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE django_periodic_entry SET {column} = %s", [raw])
    listed, opened = map(admin_client.get, (url("entry_changelist"), url("entry_change", entry)))
    assert "broken" in text(listed)
    assert cause in text(listed)
    assert cause in text(opened)
    assert inputs(opened)[column] == raw
    assert admin_client.get(url("entry_overview")).status_code == 200


def test_a_job_that_no_live_node_knows_is_pointed_out(admin_client, clock):
    entry = make_entry(job="fail")
    pages = [url("entry_changelist"), url("entry_overview"), url("run_change", entry.run_now())]
    make_node(1, jobs=["note"])
    make_node(2, jobs=["fail"], alive_until=clock.now() - HOUR)
    assert all("No live node knows" in text(admin_client.get(page)) for page in pages)
    make_node(3, jobs=["fail"])
    assert not any("No live node knows" in text(admin_client.get(page)) for page in pages)


def test_the_strip_links_the_ten_newest_runs_oldest_first(admin_client):
    entry = make_entry()
    runs = [make_run(entry, minutes_ago=minutes) for minutes in range(15)]
    markup = admin_client.get(url("entry_changelist")).content.decode()
    assert re.findall(r"/run/(\d+)/change/", markup) == [str(run.pk) for run in runs[9::-1]]


def test_query_counts_do_not_depend_on_the_number_of_rows(admin_client, clock):
    def add(name):
        entry = update(make_entry(name), failing_since=clock.now())
        return entry, [make_run(entry, "failed", minutes) for minutes in range(3)][-1]

    def counts():
        for page in pages:
            with CaptureQueriesContext(connection) as queries:
                admin_client.get(page)
            yield page, len(queries)

    pages = every_page(*add("first"), make_node())
    dict(counts())  # fills Django's caches
    few = dict(counts())
    for number in range(60):
        add(f"more-{number}")
    assert dict(counts()) == few


def test_a_long_list_is_counted_only_so_far_and_says_so(admin_client, monkeypatch):
    monkeypatch.setattr("django_periodic.admin.paging.MOST_COUNTED", 60)
    Entry.objects.bulk_create(
        Entry(name=f"n{n:02}", job="note", schedule="@daily") for n in range(70)
    )
    monkeypatch.setattr("django_periodic.admin.paging._MOST_FETCHED_BY_KEY", 10)
    response = admin_client.get(url("entry_changelist"), {"p": 2})
    assert "more than these 60" in text(response)
    assert response.context["cl"].result_list[0].name == "n50"


def test_runs_are_filtered_by_entry_and_outcome(admin_client):
    entry = make_entry()
    failed = make_run(entry, "timed_out")
    make_run(entry), make_run(make_entry("other"), "failed")
    query = {"entry": entry.pk, "status": "failure", "hours": 1}
    assert list(admin_client.get(url("run_changelist"), query).context["cl"].result_list) == [
        failed
    ]
    assert admin_client.get(url("run_changelist"), {"entry": "x"}).status_code == 302


def test_a_runs_page_tells_its_whole_story(admin_client):
    columns = {"node": "web:7", "args": [7], "output": "Half way", "error": "KeyError: 'x'"}
    run = make_run(make_entry(), "failed", attempt=2, **columns)
    page = text(admin_client.get(url("run_change", run)))
    for fact in (
        "Due Sun 3 Jan, 23:55 UTC",
        "Lateness 40ms",
        "Duration 3s",
        "Attempt 2",
        "Node web:7",
        "Arguments [7]",
        "Output Half way",
        "Traceback KeyError: 'x'",
    ):
        assert fact in page


def test_a_skipped_run_says_why_and_how_much_it_covers(admin_client, clock):
    run = make_run(make_entry(), "skipped", reason="Nobody was up.", covers_until=clock.now())
    page = text(admin_client.get(url("run_change", run)))
    assert "skipped Nobody was up." in page
    assert "up to Mon 4 Jan, 00:00 UTC" in page


def test_the_overview_leads_from_a_failing_entry_to_its_latest_failure(admin_client, clock):
    entry = update(make_entry(), failing_since=clock.now())
    make_run(entry, "failed", 90)
    latest = make_run(entry, "failed", 30, error="Traceback\nOSError: disk full\n")
    as_planned(make_entry("late"), next_run_at=clock.now() - HOUR)
    make_node(problem="The broker does not answer.")
    response = admin_client.get(url("entry_overview"))
    assert "1 live node 1 failing 1 overdue 0 broken" in text(response)
    assert "The broker does not answer." in text(response)
    assert f'{url("run_change", latest)}">OSError: disk full<' in response.content.decode()


def test_the_timeline_shows_where_entries_pile_up(admin_client):
    for name, schedule in {"a": "0 3 * * *", "b": "10 3 * * *", "c": "every 1s"}.items():
        make_entry(name, schedule=schedule)
    make_run(make_entry("paused", schedule="0 3 * * *", enabled=False), "failed", 120)
    response = admin_client.get(url("entry_overview"))
    assert "Busiest times to come Mon 4 Jan, 03:00 UTC 3 entries a, b, c" in text(response)
    assert "Sun 3 Jan, 22:00 UTC · 1 entry: paused" in text(response)
    assert "sample" not in text(response)


@pytest.mark.parametrize(
    "limit",
    [
        "past_starts.MOST_RUNS",
        "past_starts.MOST_MARKS",
        "timeline.MOST_ENTRIES",
        "timeline.MOST_STEPS",
    ],
)
def test_the_timeline_says_when_it_is_a_sample(admin_client, monkeypatch, limit):
    monkeypatch.setattr(f"django_periodic.admin.{limit}", 2)
    for hour in range(1, 4):
        make_run(make_entry(str(hour), schedule=f"0 {hour} * * *"))
    assert "is a sample" in text(admin_client.get(url("entry_overview")))


def test_every_page_has_the_banner_once_no_scheduler_is_alive(admin_client, clock):
    entry = make_entry()
    pages = every_page(entry, make_run(entry), make_node())
    assert not [page for page in pages if "No scheduler is" in text(admin_client.get(page))]
    clock.advance(HOUR)
    assert not [page for page in pages if "No scheduler is" not in text(admin_client.get(page))]


def test_users_text_stays_text_and_nothing_is_inline(admin_client, clock):
    markup = '"><b id=x>'
    entry = update(make_declared(), name=markup, description=markup, failing_since=clock.now())
    said = dict.fromkeys(("output", "error", "reason", "result", "node"), markup)
    run = make_run(entry, "failed", args=[markup], **said)
    admin_client.post(url("entry_run", entry))
    update(entry, job=markup, schedule=markup, timezone=markup, enabled=False, pause_reason=markup)
    for page in every_page(entry, run, make_node(problem=markup)):
        served = admin_client.get(page).content.decode()
        assert "<b id=x>" not in served, page
        assert not re.search(r"<style|\sstyle=|\son\w+=|<script(?![^>]*\ssrc=)", served), page


def test_pages_show_local_time_without_time_zone_support(admin_client, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Shanghai"
    settings.USE_THOUSAND_SEPARATOR, settings.LANGUAGE_CODE = True, "de"
    entry = make_entry(schedule="0 4 * * *", id=12345)
    pages = {p: admin_client.get(p) for p in every_page(entry, make_run(entry), make_node())}
    assert {response.status_code for response in pages.values()} == {200}
    assert "04:00 CST in 20h" in text(pages[url("entry_changelist")])
    assert b"?entry=12345" in pages[url("entry_change", entry)].content


def test_a_custom_site_links_only_to_itself(admin_client, settings):
    entry = make_entry()
    pages = every_page(entry, make_run(entry, "failed"), make_node())
    settings.ROOT_URLCONF = "tests.admin.two_sites"
    queued = admin_client.post(url("entry_run", entry).replace("/admin/", "/ops/"))
    assert queued.url.startswith("/ops/")
    for page in [*pages, "/admin/django_periodic/"]:
        response = admin_client.get(page.replace("/admin/", "/ops/"))
        assert response.status_code == 200
        assert b'"/admin/' not in response.content


def test_the_state_filter_agrees_with_the_states_in_every_combination(admin_client, clock):
    times = (None, clock.now() - HOUR, clock.now() + HOUR)
    runs = ((), ("pending", 0), ("pending", 60), ("running", 5))
    for number, (at, run, is_edited) in enumerate(product(times, runs, (False, True))):
        entry = as_planned(make_entry(str(number)), next_run_at=at)
        if run:
            make_run(entry, *run)
        if is_edited:
            update(entry, priority=1)
    listed = {state: admin_client.get(url("entry_changelist"), {"state": state}) for state in State}
    filtered = [
        (entry.name, state)
        for state, response in listed.items()
        for entry in admin_client.get(url("entry_changelist"), {"state": state})
        .context["cl"]
        .result_list
    ]
    assert sorted(filtered) == sorted(Entry.objects.with_state().values_list("name", "state"))
