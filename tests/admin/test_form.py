from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.admin.models import LogEntry

from django_periodic.fields.builder import read_back
from django_periodic.models import Entry
from tests.admin.pages import (
    as_planned,
    edit,
    errors,
    inputs,
    make_declared,
    make_entry,
    submit,
    text,
    update,
    url,
)

pytestmark = pytest.mark.usefixtures("clock")
LEAST = {"name": "new", "job": "note", "schedule": "0 2 * * *", "enabled": "on"}


def test_a_name_a_job_and_a_schedule_are_enough(admin_client):
    assert admin_client.post(url("entry_add"), LEAST).status_code == 302
    entry = Entry.objects.get()
    assert (entry.timezone, entry.args, entry.kwargs, entry.enabled) == ("UTC", [], {}, True)


def test_a_new_entry_starts_enabled_in_the_projects_zone(admin_client, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    shown = inputs(admin_client.get(url("entry_add")))
    assert (shown["enabled"], shown["timezone"]) == ("on", "Asia/Tokyo")


def test_durations_are_typed_and_shown_as_text(admin_client):
    admin_client.post(url("entry_add"), LEAST | {"timeout": "90 minutes", "args": "[null]"})
    entry = Entry.objects.get()
    assert (entry.timeout, entry.args) == (timedelta(minutes=90), [None])
    assert inputs(admin_client.get(url("entry_change", entry)))["timeout"] == "1h30m"


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("schedule", "0 0 31 2 *", "never"),
        ("schedule", "at 2020-01-01 09:00", "in the past"),
        ("schedule", "*" * 1001, "limit"),
        ("schedule", "", "required"),
        ("timezone", "Europe/Berlim", "Europe/Berlin"),
        ("job", "notte", 'Did you mean "note"'),
        ("kwargs", "{'id': 39}", "double quotes"),
        ("kwargs", '{"all": True}', "true, false and null"),
        ("args", "hello", "not JSON"),
        ("args", '"hello"', "not a JSON list"),
        ("args", '{"id": 39}', "not a JSON list"),
        ("args", "[NaN]", "not a JSON number"),
        pytest.param("args", "[" * 50_000, "too deeply", id="deep"),
        ("timeout", "soon", "not a duration"),
        ("retries", "-1", "whole number"),
        ("overlap", "maybe", "not one of"),
        ("ends_at", "tomorrow", "not a time"),
        ("name", "nightly", "already exists"),
        ("name", "a\0b", "Null"),
    ],
)
def test_bad_input_is_refused_at_its_field_with_the_cause(admin_client, field, typed, cause):
    make_entry("nightly")
    response = admin_client.post(url("entry_add"), LEAST | {field: typed})
    assert list(errors(response)) == [field]
    assert cause in errors(response)[field]
    assert inputs(response)[field] == typed
    assert Entry.objects.count() == 1


def test_a_time_that_the_clocks_skip_is_refused(admin_client):
    typed = {"timezone": "Europe/Berlin", "starts_at": "2027-03-28 02:30"}
    response = admin_client.post(url("entry_add"), LEAST | typed)
    assert "does not exist" in errors(response)["starts_at"]


def test_changing_the_job_checks_the_arguments_that_were_left_alone(admin_client):
    entry = make_entry(args=[1, 2, 3])
    assert "do not fit add" in errors(edit(admin_client, entry, job="add"))["args"]
    assert entry.job == "note"


@pytest.mark.parametrize("use_tz", [True, False])
def test_saving_an_untouched_form_changes_nothing(admin_client, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Berlin"
    entry = make_declared(
        timezone="Asia/Tokyo",
        starts_at=datetime(2027, 10, 31, 1, 30, 0, 123456, tzinfo=UTC),
        jitter=timedelta(seconds=1, microseconds=1),
        description="\n two\nlines ",
        kwargs={"b": 1.0, "a": "é<"},
        retries=0,
    )
    as_planned(entry)
    before = Entry.objects.values().get()
    assert edit(admin_client, entry).status_code == 302
    assert Entry.objects.values().get() == before
    assert entry.overrides == {}


def test_a_stale_form_keeps_another_persons_edit_and_a_pause(admin_client):
    entry = make_entry()
    opened = inputs(admin_client.get(url("entry_change", entry)))
    update(entry, schedule="every 5m").pause(reason="Failed 3 times.")
    assert submit(admin_client, entry, opened, description="Mine").status_code == 302
    assert (entry.description, entry.schedule) == ("Mine", "every 5m")
    assert (entry.enabled, entry.pause_reason) == (False, "Failed 3 times.")
    assert LogEntry.objects.get().get_change_message() == "Changed Description."


def test_a_stale_form_stays_harmless_after_it_was_refused_once(admin_client):
    entry = make_entry()
    opened = inputs(admin_client.get(url("entry_change", entry)))
    entry.pause()
    refused = submit(admin_client, entry, opened, retries="x")
    submit(admin_client, entry, inputs(refused), retries="2")
    assert (entry.retries, entry.enabled) == (2, False)


def test_two_edits_of_one_field_need_a_second_save_even_after_a_preview(admin_client):
    entry = make_entry()
    opened = inputs(admin_client.get(url("entry_change", entry)))
    update(entry, schedule="every 5m")
    previewed = submit(admin_client, entry, opened, schedule="every 9m", _preview="")
    warned = submit(admin_client, entry, inputs(previewed))
    assert "changed to “every 5m”" in errors(warned)["schedule"]
    assert entry.schedule == "every 5m"
    submit(admin_client, entry, inputs(warned))
    assert entry.schedule == "every 9m"


def test_a_broken_entry_can_be_paused_and_mended_field_by_field(admin_client):
    entry = update(make_entry(), schedule="61 * * * *", job="gone", args={"a": 1}, overlap="x")
    assert edit(admin_client, entry, enabled=None).status_code == 302
    assert (entry.enabled, entry.overlap) == (False, "x")
    edit(admin_client, entry, schedule="@daily")
    assert (entry.schedule, entry.job) == ("@daily", "gone")
    edit(admin_client, entry, job="note", args="", overlap="", enabled="on")
    entry.full_clean()
    assert entry.enabled


def blank_form(client):
    return inputs(client.get(url("entry_add"))) | {"name": "new", "job": "note"}


def test_the_preview_button_applies_the_builder_and_saves_nothing(admin_client):
    built = {"schedule__kind": "weekly", "schedule__times": "07:05", "_preview": ""}
    response = admin_client.post(url("entry_add"), blank_form(admin_client) | built)
    assert errors(response) == {}
    assert inputs(response)["schedule"] == "every weekday at 07:05"
    assert "Fri 8 Jan, 07:05 UTC" in text(response)
    assert not Entry.objects.exists()


def test_every_kind_of_schedule_can_be_built_and_is_read_back(admin_client):
    make_entry("extract")
    built = {
        "interval": "every 1 hour",
        "daily": "every day at 09:00",
        "weekly": "every weekday at 09:00",
        "monthly": "every month on the 1st at 09:00",
        "once": "at 2027-01-05 09:00",
        "after": "after extract",
        "manual": "manual",
    }
    blank = blank_form(admin_client) | {"schedule__parent": "extract"}
    for kind, schedule in built.items():
        admin_client.post(url("entry_add"), blank | {"name": kind, "schedule__kind": kind})
        assert Entry.objects.get(name=kind).schedule == schedule
        assert read_back(schedule).kind == kind


def test_the_builder_shows_a_stored_schedule_and_survives_a_refused_save(admin_client):
    entry = make_entry(schedule="30 7 * * mon-fri")
    shown = inputs(admin_client.get(url("entry_change", entry)))
    assert (shown["schedule__kind"], shown["schedule__times"]) == ("weekly", "07:30")
    refused = inputs(submit(admin_client, entry, shown, schedule__friday=None, retries="x"))
    assert (refused["schedule__times"], "schedule__friday" in refused) == ("07:30", False)
    submit(admin_client, entry, refused, retries="")
    assert entry.schedule == "every monday, tuesday, wednesday, thursday at 07:30"


def test_a_one_off_is_suggested_for_tomorrow_in_the_entrys_zone(admin_client):
    entry = make_entry(timezone="America/New_York")  # where it is still the 3rd
    edit(admin_client, entry, schedule__kind="once")
    assert entry.schedule == "at 2027-01-04 09:00"


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ({"schedule": "* 2 * * *"}, "runs 60 times"),
        ({"schedule": "0 22 1-7 * sat"}, "either may match"),
        ({"schedule": "0 9 * * *", "timezone": "Asia/Tokyo"}, "Sat 9 Jan, 09:00 JST in 5d"),
        ({"schedule": "30 2 28 3 *", "timezone": "Europe/Berlin"}, "clocks go forward"),
        ({"schedule": "@daily", "ends_at": "2027-01-04 12:00"}, "will not run"),
        ({"schedule": "0 0 31 2 *"}, "never"),
        ({"job": "add"}, "(a: int, b: int = 0) Add two numbers."),
        ({"job": "fail_until"}, "retries 3"),
    ],
)
def test_the_preview_explains_what_is_typed(admin_client, typed, shown):
    assert shown in text(admin_client.get(url("entry_preview"), typed))


def test_a_new_entry_for_a_command_is_proposed_the_isolated_backend(admin_client):
    command = LEAST | {"job": "command:check"}
    assert inputs(admin_client.get(url("entry_add"), command))["backend"] == "isolated"
    previewed = admin_client.post(url("entry_add"), command | {"_preview": ""})
    assert inputs(previewed)["backend"] == "isolated"
    assert "Commands expect a process of their own" in text(previewed)

    admin_client.post(url("entry_add"), command | {"name": "proposed"})
    admin_client.post(url("entry_add"), command | {"name": "chosen", "backend": "thread"})
    admin_client.post(url("entry_add"), LEAST | {"name": "function"})
    backends = dict(Entry.objects.values_list("name", "backend"))
    assert backends == {"proposed": "isolated", "chosen": "thread", "function": ""}


def test_a_stored_entry_for_a_command_keeps_its_backend(admin_client):
    entry = Entry.objects.create(name="e", job="command:check", schedule="@daily")
    shown = inputs(admin_client.get(url("entry_change", entry)))
    admin_client.post(url("entry_change", entry), shown | {"schedule": "@hourly"})
    assert Entry.objects.values_list("schedule", "backend").get() == ("@hourly", "")
