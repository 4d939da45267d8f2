import json

import pytest

from django_periodic import refresh
from django_periodic.models import Calendar, Entry, Family
from django_periodic.models.entry import EDITABLE_FIELDS
from tests.admin.pages import make_entry
from tests.importers.conftest import causes, imported, periodic

pytestmark = pytest.mark.django_db


def entry(name, schedule="@daily", **fields):
    return {"name": name, "job": "note", "schedule": schedule, **fields}


def load(entries, *flags, calendars=()):
    content = {"format": "django-periodic", "version": 1, "entries": entries}
    return imported(
        "json", "-", *flags, stdin=json.dumps(content | {"calendars": calendars}).encode()
    )


def names():
    return list(Entry.objects.order_by("pk").values_list("name", flat=True))


def test_calendars_chains_queues_and_keys_come_back_as_they_were():
    Calendar.objects.create(name="hq", country="DE", days_off="2027-12-24 Eve\r\n\r\n2027-12-31")
    make_entry("z", calendar="hq", on_day_off="previous", queue="heavy")
    make_entry("m", schedule="manual", concurrency=3, concurrency_key="erp")
    make_entry("a", schedule="after z")
    rows = Entry.objects.order_by("name").values(*EDITABLE_FIELDS)
    before, text = list(rows.all()), periodic("export")
    assert json.loads(text)["version"] == 1
    assert json.loads(text)["calendars"][0]["days_off"] == ["2027-12-24 Eve", "", "2027-12-31"]
    assert "4 unchanged" in periodic("import", "json", "-", stdin=text.encode())
    Entry.objects.all().delete()
    Calendar.objects.all().delete()
    preview = periodic("import", "json", "-", "--dry-run", stdin=text.encode())
    assert '"hq" to the previous' in preview
    assert "never" not in preview
    assert not Calendar.objects.exists()
    assert "create: calendar hq" in periodic("import", "json", "-", stdin=text.encode())
    assert (list(rows.all()), periodic("export"), names()) == (before, text, ["m", "z", "a"])


def test_named_entries_take_only_their_own_calendars():
    for name in "ab":
        make_entry(name, calendar=Calendar.objects.create(name=name).name)
    make_entry("c", calendar="DE")
    assert json.loads(periodic("export", "b"))["calendars"] == [{"name": "b"}]
    assert "calendars" not in json.loads(periodic("export", "c"))


def test_a_calendar_that_differs_is_replaced_only_on_request():
    Calendar.objects.create(name="hq")
    calendars = [{"name": "hq", "weekend": "sun"}]
    assert "differs in weekend; pass --overwrite" in causes(load([], calendars=calendars))
    assert Calendar.objects.get().weekend == ""
    assert load([], "--overwrite", calendars=calendars)["calendars"][0]["changes"] == ["weekend"]
    assert Calendar.objects.get().weekend == "sun"


@pytest.mark.parametrize(
    ("calendars", "cause"),
    [
        ([{"name": "DE", "days_off": ["2027-01-01", "1/2/27"]}], "days_off: line 2"),
        ([{"name": "DE", "days_off": [1]}], "days_off: [1] is not text"),
        ([{"name": "DE", "weekends": "sun"}], 'Did you mean "weekend"?'),
    ],
)
def test_the_entries_of_a_bad_calendar_are_left_out_with_it(calendars, cause):
    report = load([entry("a", calendar="DE"), entry("b")], "--skip-invalid", calendars=calendars)
    assert cause in causes(report)
    assert (names(), Calendar.objects.count()) == (["b"], 0)


@pytest.mark.parametrize(
    ("entries", "calendars", "cause"),
    [
        ([], [{"name": "a"}, {"name": "a"}], "already the name of calendar 1"),
        ([], [{"name": ["a"]}, 7], "7 is not an object"),
        ([entry("a", calendar="hq")], [], 'no calendar is named "hq"'),
        ([entry("a", "0 9 * * sun", calendar="DE")], [], "never fires"),
        ([entry("b", "after extrct"), entry("extract")], [], 'Did you mean "extract"?'),
        ([entry("a", "after b"), entry("b", "after a")], [], "in a cycle: 'a', 'b'"),
    ],
)
def test_a_file_that_cannot_work_is_refused_with_the_cause(entries, calendars, cause):
    assert cause in causes(load(entries, calendars=calendars))
    assert (names(), Calendar.objects.count()) == ([], 0)


def test_a_cycle_through_a_stored_entry_is_refused():
    make_entry("a")
    make_entry("b", schedule="after a")
    assert "in a cycle" in causes(load([entry("a", "after b")], "--overwrite"))
    assert not load([entry("a", "after b"), entry("b")], "--overwrite")["problems"]


def test_the_rest_of_a_chain_is_left_out_with_its_first_entry():
    chain = [entry("c", "after b"), entry("b", "after a"), entry("a", "often"), entry("other")]
    assert "after 'b', which cannot be imported" in causes(load(chain, "--skip-invalid"))
    assert names() == ["other"]


def test_a_retired_parent_is_refused_unless_the_import_brings_it_back():
    make_entry("a")
    Entry.objects.update(retired=True)
    assert "stored and not retired" in causes(load([entry("b", "after a")]))
    assert not load([entry("b", "after a"), entry("a")], "--overwrite")["problems"]


def test_members_return_to_their_family_which_retires_those_without_an_object(settings, start_node):
    keys = [1, 2]
    family = {"job": "note", "schedule": "@daily", "for_each": lambda: keys}
    settings.PERIODIC = {"SCHEDULE": {"digest": family}}
    start_node().tick()
    Entry.objects.filter(name="digest:1").update(name="renamed", schedule="@hourly")
    text = periodic("export").encode()
    assert "2 unchanged" in periodic("import", "json", "-", stdin=text)
    Entry.objects.all().delete()
    Family.objects.all().delete()
    keys.remove(2)

    periodic("import", "json", "-", stdin=text)
    assert Family.objects.get().name == "digest"
    refresh("digest")
    member = Entry.objects.get(retired=False)
    assert (member.family, set(member.overrides)) == ("digest", {"name", "schedule"})

    assert "1 overwritten" in periodic("import", "json", "-", "--overwrite", stdin=text)
    refresh("digest")
    assert Entry.objects.get(retired=False) == member


@pytest.mark.parametrize(
    ("key", "cause"), [("7", "declares no family named 'digest'"), (7, "7 is not a key")]
)
def test_a_member_that_no_refresh_would_look_after_is_refused(key, cause):
    assert cause in causes(load([entry("digest:7", family="digest", family_key=key)]))
    assert names() == []
