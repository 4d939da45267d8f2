import pytest
from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db import connection
from django.db.migrations.writer import MigrationWriter
from django.http import HttpResponse

from django_periodic.errors import ScheduleError
from django_periodic.fields import ScheduleField, ScheduleFormField
from django_periodic.fields.builder import read_back
from tests.admin.pages import inputs, text
from tests.fields.site import ReportForm, Tenant
from tests.schedules.instants import upcoming
from tests.schedules.test_words import AS_CRON

pytestmark = pytest.mark.usefixtures("clock")
TenantForm = forms.modelform_factory(Tenant, fields=["zone", "schedule"])


def sent(form, **changes):
    return inputs(HttpResponse(str(form))) | changes


@pytest.mark.parametrize(
    ("schedule", "code"),
    [
        ("every 23h", "too_frequent"),
        ("0,1 0 29 2 *", "too_frequent"),
        ("after extract", "no_times"),
        ("TZ=UTC AFTER extract", "no_times"),
        ("manual", "no_times"),
        ("at 2027-01-04 08:00", "finished"),  # an hour ago in Tokyo
        ("DTSTART:20200101 RRULE:FREQ=DAILY;COUNT=2", "finished"),
        ("0 0 30 2 *", "invalid"),
        ("every %(day)s at 9am", "invalid"),
        ("0 0 1W,2W,3W * *", "costly"),
        ("DTSTART:20270101 rrule:freq=daily;interval=+09999", "costly"),
        ("0," * 100 + "0 0 * * *", None),
    ],
)
def test_the_model_and_its_form_refuse_what_a_customer_must_not_choose(schedule, code):
    with pytest.raises(ValidationError) as refusal:
        Tenant(schedule=schedule).full_clean()
    assert refusal.value.error_dict["schedule"][0].code == (code or "costly")
    form = TenantForm({"zone": "Asia/Tokyo", "schedule": schedule})
    assert form.has_error("schedule", code or "max_length")
    assert "periodic-refused" not in str(form)
    assert "periodic-refused" in str(TenantForm({**form.data, "schedule__preview": ""}))


@pytest.mark.parametrize("schedule", ["every day at 2:30", "every 1d", "at 2027-01-04 08:00"])
def test_a_daily_schedule_passes_a_limit_of_a_day_where_the_clocks_change(schedule):
    form = TenantForm({"zone": "Europe/Berlin", "schedule": schedule})
    assert form.save(commit=False).schedule == schedule


def test_a_one_off_that_has_run_does_not_block_other_edits(transactional_db):
    with connection.schema_editor() as editor:
        editor.create_model(Tenant)
    try:
        tenant = Tenant.objects.create(schedule="at 2020-01-01 09:00")
        data = sent(TenantForm(instance=tenant), zone="UTC")
        assert TenantForm(data, instance=tenant).errors == {}
        tenant.schedule = "at 2020-01-02 09:00"
        with pytest.raises(ValidationError, match="never run"):
            tenant.full_clean()
    finally:
        with connection.schema_editor() as editor:
            editor.delete_model(Tenant)


def test_the_field_is_written_to_migrations_by_its_public_name():
    field = Tenant._meta.get_field("schedule")
    assert MigrationWriter.serialize(field)[0] == (
        "django_periodic.fields.ScheduleField"
        "(max_length=200, min_interval='24h', timezone_field='zone')"
    )
    with pytest.raises(ScheduleError, match="not a duration"):
        ScheduleField(min_interval="often")


def test_a_projects_own_admin_gets_the_builder(rf):
    field = admin.ModelAdmin(Tenant, admin.site).formfield_for_dbfield(
        Tenant._meta.get_field("schedule"), rf.get("/")
    )
    assert isinstance(field.widget, ScheduleFormField.widget)


@pytest.mark.parametrize("schedule", [*list(AS_CRON.values())[:-2], "*/15 * * * *", "every 90m"])
def test_the_builder_reads_a_schedule_back_without_changing_its_meaning(schedule):
    assert upcoming(read_back(schedule).text(), count=40) == upcoming(schedule, count=40)


@pytest.mark.parametrize(
    "schedule",
    ["0 9 * jan *", "0 9 1 * mon", "0 9 15W * *", "TZ=Asia/Tokyo @daily", "*/5 9 * * *,", "R"],
)
def test_the_builder_does_not_claim_what_it_cannot_say(schedule):
    assert read_back(schedule).kind == ""


@pytest.mark.parametrize(
    "stored", ["30 7 * * MON-fri", "0 9 1,15 * *", "DTSTART:20270104T090000\nRRULE:FREQ=WEEKLY"]
)
def test_an_untouched_schedule_keeps_its_wording(stored):
    initial = {"schedule": stored}
    form = ReportForm(sent(ReportForm(initial=initial)), initial=initial)
    assert (form.errors, form.changed_data, form.cleaned_data) == ({}, [], initial)


def test_the_builder_counts_unless_the_text_was_changed_too():
    data = sent(ReportForm(initial={"schedule": "0 9 * * mon"}), schedule__friday="on")
    assert ReportForm(data)["schedule"].value() == "every monday, friday at 09:00"
    assert ReportForm(data | {"schedule": "@daily"})["schedule"].value() == "@daily"


def test_a_refused_builder_keeps_its_inputs_and_can_be_mended():
    refused = ReportForm(sent(ReportForm(), schedule__kind="monthly", schedule__times="9"))
    assert '"9am" or "9pm"' in refused.errors["schedule"][0]
    mended = ReportForm(sent(refused, schedule__times="9pm"))
    assert mended.is_valid()
    assert mended.cleaned_data["schedule"] == "every month on the 1st at 9pm"


def test_a_preview_saves_nothing_even_from_an_empty_row(client, settings):
    settings.ROOT_URLCONF = "tests.fields.site"
    data = inputs(client.get("/reports/"))
    shown = text(client.post("/reports/", data | {"form-1-schedule__preview": ""}))
    assert "Nothing has been saved yet" in shown
    assert "Tue 5 Jan 2027, 07:30 JST" in shown
    assert text(client.post("/reports/", data)) == "Saved: 30 7 * * mon-fri |"


def test_typed_text_stays_text_and_other_entries_are_not_offered():
    evil = '"><script>'
    parts = ("", "__month_day", "__times", "__shown", "__count", "__moment")
    data = {f"schedule{part}": evil for part in parts} | {"schedule__kind": "monthly"}
    page = str(ReportForm(data))
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert 'value="after"' not in page
