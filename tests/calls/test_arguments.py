"""Times, UUIDs and decimals as arguments."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group
from django.core import serializers
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from django_periodic.core.payloads import to_json
from django_periodic.models import Entry, Run
from tests.admin.pages import url
from tests.importers.conftest import causes, imported
from tests.management.conftest import periodic
from tests.project import jobs
from tests.support.sql import execute

pytestmark = pytest.mark.django_db

BERLIN = ZoneInfo("Europe/Berlin")
ARGS = (
    datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=BERLIN),
    datetime(2027, 1, 1, 9, 0, 0, 1),
    datetime(2027, 1, 1, tzinfo=UTC),
    [date(2027, 1, 4), {"at": time(9, 30), "for": timedelta(days=-1, microseconds=1)}],
    {"periodic:uuid": "00000000-0000-0000-0000-000000000007"},  # only a dict that looks like a tag
    "2027-01-04",
)
KWARGS = {"price": Decimal("1.10")}
#: What the job `describe_arguments` returns for them.
ARRIVED = repr((ARGS, KWARGS))

ZONES = st.none() | st.sampled_from([UTC, BERLIN])
LEAVES = st.one_of(
    *(st.datetimes(), st.dates(), st.times(timezones=ZONES), st.timedeltas(), st.uuids()),
    st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=ZONES),
    st.decimals(allow_nan=False, allow_infinity=False),
    st.sampled_from(["1.10", "periodic:uuid", None, 1]),
)
KEYS = st.sampled_from(["periodic:decimal", "periodic:dict", "periodic:other", "a"])


@given(
    st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=6)
)
@settings(max_examples=300)
def test_any_value_comes_back_from_json_as_it_was(value):
    def spelled(item):
        if isinstance(item, list | dict):
            pairs = item.items() if isinstance(item, dict) else enumerate(item)
            return type(item), [(key, spelled(member)) for key, member in pairs]
        return type(item), str(item), getattr(item, "tzinfo", None)

    assert spelled(to_json(value, tagged=True)) == spelled(value)


def make_entry(**fields):
    usual = {"name": "e", "job": "describe_arguments", "schedule": "@hourly"}
    return Entry.objects.create(**usual | {"args": ARGS, "kwargs": KWARGS} | fields)


def results():
    return [run.result for run in Run.objects.order_by("pk")]


def test_they_arrive_from_a_call_a_batch_an_entry_and_a_repeat(node):
    call = jobs.describe_arguments.enqueue(*ARGS, **KWARGS)
    assert (call.args, Run.objects.get().args) == (list(ARGS), list(ARGS))
    assert Run.objects.filter(kwargs__price=Decimal("1.10")).get() == call
    Run.objects.get().run_again()
    make_entry().save()
    Entry.objects.get().run_now()
    node.run_for(3600)
    assert results() == [ARRIVED] * 4
    jobs.describe_arguments.enqueue_many([ARGS, KWARGS, (UUID(int=7),)])
    node.tick()
    assert results()[4:] == [repr((ARGS, {})), repr(((), KWARGS)), repr(((UUID(int=7),), {}))]


def test_a_retry_gets_them_too(node):
    make_entry(job="fail", args=[Decimal("1.10")], kwargs={}, retries=1).run_now()
    node.run_for(60)
    assert [repr(run.args) for run in node.runs()] == ["[Decimal('1.10')]"] * 2


def test_a_declared_entry_with_them_has_no_overrides(start_node, settings):
    fields = {"job": "describe_arguments", "schedule": "@hourly", "args": ARGS, "kwargs": KWARGS}
    settings.PERIODIC = {"SCHEDULE": {"e": fields}}
    start_node().run_for(3600)
    assert (results(), Entry.objects.get().overrides) == ([ARRIVED], {})


def test_an_export_keeps_them_under_a_version_that_older_releases_refuse(node):
    make_entry()
    text = periodic("export").out
    assert json.loads(text)["version"] == 2
    assert imported("json", "-", stdin=text.encode())["entries"][0]["action"] == "unchanged"
    Entry.objects.all().delete()
    imported("json", "-", stdin=text.encode())
    node.run_for(3600)
    assert results() == [ARRIVED]
    spoiled = text.replace('"1.10"', '"ten"').encode()
    assert '"ten"} is not a decimal' in causes(imported("json", "-", stdin=spoiled))


def test_in_an_export_of_version_1_nothing_is_a_tag():
    entry = {"name": "e", "job": "note", "schedule": "@daily", "args": [{"periodic:decimal": "1"}]}
    content = {"format": "django-periodic", "version": 1, "entries": [entry]}
    imported("json", "-", stdin=json.dumps(content).encode())
    assert Entry.objects.get().args == entry["args"]


@pytest.mark.parametrize("form", ["json", "xml"])
def test_a_fixture_keeps_them(form):
    text = serializers.serialize(form, [make_entry()])
    [loaded] = serializers.deserialize(form, text)
    assert repr((tuple(loaded.object.args), loaded.object.kwargs)) == ARRIVED


def test_the_admin_and_the_commands_show_tags_and_the_form_reads_them(admin_client):
    run = (entry := make_entry()).run_now()
    tagged = {"price": {"periodic:decimal": "1.10"}}
    assert periodic("list", "--json").json[0]["kwargs"] == tagged
    assert periodic("history", "--run", run.pk, "--json").json["kwargs"] == tagged
    assert "periodic:decimal" in admin_client.get(url("run_change", run)).text
    address = url("entry_change", entry)
    shown = admin_client.get(address).context["adminform"].form.initial
    edit = {"opened": shown["opened"], "enabled": "on", "args": shown["args"] + " "}
    refused = admin_client.post(address, edit | {"kwargs": '{"id": {"periodic:uuid": "7"}}'})
    assert "is not a uuid" in refused.text
    refused = admin_client.post(address, edit | {"kwargs": '{"n": {"periodic:Decimal": "7"}}'})
    assert "has an unknown tag" in refused.text
    admin_client.post(address, edit | {"kwargs": shown["kwargs"].replace("1.10", "2.20")})
    entry.refresh_from_db()
    assert repr((tuple(entry.args), entry.kwargs)) == ARRIVED.replace("1.10", "2.20")


@pytest.mark.parametrize("spoiled", ['"zz"', "7", '"2027-01-04T00:00+00:00[../Nowhere]"'])
def test_a_tag_that_raw_sql_has_spoiled_stays_a_dict(node, spoiled):
    jobs.describe_arguments.enqueue()
    execute("UPDATE django_periodic_run SET args = %s", f'[{{"periodic:datetime": {spoiled}}}]')
    node.tick()
    assert results() == [repr((({"periodic:datetime": json.loads(spoiled)},), {}))]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([Group(pk=1)], "Group is a model instance; pass its primary key"),
        (Decimal("NaN"), "not a finite number"),
        ({UUID(int=1): 1}, "is not text"),
    ],
)
def test_other_values_are_still_refused(value, cause):
    with pytest.raises(ValidationError, match=cause):
        jobs.note.enqueue(value)


def test_text_stays_text_whatever_the_annotation_says(node):
    jobs.add.enqueue("1", "2")
    node.tick()
    assert results() == ["12"]


def test_what_another_systems_message_cannot_carry_to_its_own_task_is_refused():
    fields = {"job": "tests.project.tasks.double", "args": [Decimal(2)], "kwargs": {}}
    with pytest.raises(ValidationError, match=r"django\.tasks cannot carry a Decimal"):
        make_entry(**fields)
    assert make_entry(**fields, backend="thread").args == [Decimal(2)]


def test_arguments_that_raw_sql_has_nested_deeply_can_still_be_shown(admin_client):
    run = jobs.note.enqueue()
    execute("UPDATE django_periodic_run SET args = %s", "[" * 600 + "]" * 600)
    assert admin_client.get(url("run_change", run)).status_code == 200
