"""The inputs that the entry form shows for a job's parameters."""

import argparse
import json
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, NewType
from uuid import UUID

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.core.management.base import BaseCommand
from django.db import models

from django_periodic import job
from django_periodic.admin.arguments import ArgumentsForm, apply_inputs
from django_periodic.admin.forms import EntryForm
from django_periodic.core import discovery, registry
from django_periodic.core.tags import untag
from django_periodic.models import Entry, Run
from tests.admin.pages import edit, errors, inputs, make_entry, submit, text, update, url

pytestmark = pytest.mark.usefixtures("clock", "jobs")
KEY = "12345678-1234-5678-1234-567812345678"
TenantId = NewType("TenantId", int)


class Colour(Enum):
    RED = 1
    GREEN = 2


class Size(models.TextChoices):
    SMALL = "s", "Small <ones>"


def restock(
    below: Annotated[int, "Reorder <b>under</b> this"],
    share: float = 0.5,
    note: str = "hi",
    dry_run: bool = False,
    region: Literal["eu", "us"] = "eu",
    colour: Colour = Colour.RED,
    size: Size | None = None,
    *,
    day: date | None = None,
    at: datetime | None = None,
    opens: time | None = None,
    wait: timedelta | None = None,
    key: UUID | None = None,
    price: "Decimal | None" = None,
    tenant: TenantId = 0,
    ids: list[int] = (),
    unknown: "OnlyForTypeCheckers" = None,  # noqa: F821
    loose=5,
    **others,
):
    """Order more.

    Args:
        share (float): How much of the shelf
            to fill.

    :param note: Printed on the order.
    """


def odd(
    folder: Path = Path("/tmp"),
    count: int = 2,
    /,
    when: date | datetime | None = None,
    key: int | str = 0,
    days: Sequence[date] = (),
    separator: str = ",",
    opens: Annotated[time, "Local"] | None = None,
):
    pass


def spread(first=1, second=2, /, third=3, *rest):
    pass


class Export(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("table")
        parser.add_argument("columns", nargs="*")
        parser.add_argument("-d", "--days", type=int, default=7, help="Go back %(default)s days")
        parser.add_argument("--format", choices=["csv", "json"])
        parser.add_argument("--dry-run", action="store_true")
        parser.add_argument("--no-input", action="store_false", dest="interactive")
        parser.add_argument("--json", action="store_const", dest="format", const="json")
        parser.add_argument("--no-cache", action=argparse.BooleanOptionalAction)
        parser.add_argument("--zip", action=argparse.BooleanOptionalAction)
        parser.add_argument("--tag", action="append")
        parser.add_argument("--out", type=argparse.FileType("w"))


@pytest.fixture
def jobs(monkeypatch):
    discovery.all_jobs()  # imports the project's jobs, which must outlast this test
    monkeypatch.setattr(registry, "decorated_jobs", dict(registry.decorated_jobs))
    monkeypatch.setattr("django_periodic.core.commands._load", lambda name: Export())
    job(name="restock")(restock), job(name="spread")(spread), job(name="odd")(odd)
    discovery.forget_jobs()
    yield
    discovery.forget_jobs()


def shown(form):
    return {name: form[name].value() for name in form.fields if form[name].value()}


def typed(name, args, kwargs, **changes):
    """Return the JSON after these changes of the inputs, or else the errors at them."""
    data = {"job": name, "args": args, "kwargs": kwargs}
    first = ArgumentsForm(data, UTC)
    data |= {first[n].html_name: changes.get(n, first[n].value()) for n in first.fields}
    data["arguments_shown"] = first.shown.value()
    second = ArgumentsForm(data, UTC, apply_inputs(data, UTC))
    second.check({})
    return {n: " ".join(e) for n, e in second.errors.items()} or (data["args"], data["kwargs"])


def test_each_type_is_typed_plainly_arrives_as_that_type_and_is_shown_again(admin_client):
    texts = {
        "below": "20",
        "share": "0.25",
        "note": " 7 ",
        "dry_run": "true",
        "region": "us",
        "colour": "2",
        "size": "s",
        "day": "2027-02-01",
        "at": "2027-02-01 09:00",
        "opens": "09:30:00",
        "wait": "1h30m",
        "key": KEY,
        "price": "1.10",
        "tenant": "3",
        "ids": "[1, 2]",
        "unknown": "eu",
        "loose": "2.5",
    }
    sent = inputs(admin_client.get(url("entry_add"), {"job": "restock"}))
    sent |= {"name": "new", "schedule": "@daily", "timezone": "Asia/Tokyo"}
    admin_client.post(url("entry_add"), sent | {f"argument-{n}": t for n, t in texts.items()})
    entry = Entry.objects.get()
    assert entry.kwargs == {
        "below": 20,
        "share": 0.25,
        "note": " 7 ",
        "dry_run": True,
        "region": "us",
        "colour": 2,
        "size": "s",
        "day": date(2027, 2, 1),
        "opens": time(9, 30),
        "at": datetime(2027, 2, 1, tzinfo=UTC),
        "wait": timedelta(minutes=90),
        "tenant": 3,
        "key": UUID(KEY),
        "price": Decimal("1.10"),
        "ids": [1, 2],
        "unknown": "eu",
        "loose": 2.5,
    }
    assert shown(EntryForm(instance=entry).arguments) == texts


def test_the_inputs_have_labels_defaults_and_help_as_text(admin_client):
    page = admin_client.get(url("entry_add"), {"job": "restock"})
    for words in ("Below: Reorder <b>under</b> this. A whole number.", "shelf to fill. A number."):
        assert words in text(page)
    assert "Note: Printed on the order." in text(page)
    assert text(page).count("Printed on the order") == text(page).count("to fill") == 1
    for markup in ('"0.5 by default"', ">no by default<", ">RED by default<", "Small &lt;ones"):
        assert markup in page.content.decode()


def test_text_that_is_not_of_the_type_is_refused_at_its_input():
    bad = {
        "below": "twenty",
        "share": "nan",
        "dry_run": "maybe",
        "region": "asia",
        "colour": "3",
        "day": "2027-02-31",
        "at": "2027-02-31 09:00",
        "opens": "25:00",
        "wait": "soon",
        "key": "123",
        "price": "1,10",
        "tenant": "1.5",
        "ids": '["a"]',
        "loose": "[1,",
    }
    refused = typed("restock", "", "", **bad)
    assert refused.keys() == bad.keys()
    assert refused["below"] == '"twenty" is not a whole number.'
    assert refused["at"] == "The day 2027-02-31 does not exist."
    assert typed("restock", "", "") == {"below": "This argument is required."}


@pytest.mark.parametrize("value", ['"twenty"', '"20"', "true", "2.5", "null"])
def test_json_of_the_wrong_type_gets_a_message_at_that_argument(admin_client, value):
    sent = {"name": "new", "job": "add", "schedule": "@daily", "kwargs": f'{{"a": {value}}}'}
    refused = admin_client.post(url("entry_add"), sent)
    assert list(errors(refused)) == ["argument-a"]
    assert f"{value} is not a whole number." in text(refused)
    admin_client.post(url("entry_add"), inputs(refused) | {"argument-a": "20"})
    assert Entry.objects.get().kwargs == {"a": 20}


def test_what_a_program_has_stored_survives_an_edit_of_another_argument(admin_client):
    kwargs = {"day": "2027-01-01", "key": 7, "ids": None, "loose": "5", "extra": {"a": [1.0]}}
    kwargs |= {"at": datetime(2027, 1, 1, 0, 0, 0, 5), "unknown": " two\r\nlines"}
    entry = make_entry(job="restock", args=["20", 1, "", None, "mars"], kwargs=kwargs)
    assert edit(admin_client, entry).status_code == 302
    assert LogEntry.objects.get().get_change_message() == "No fields changed."
    assert edit(admin_client, entry, **{"argument-share": "0.75"}).status_code == 302
    assert (entry.args, entry.kwargs) == (["20", 0.75, "", None, "mars"], kwargs)


def test_a_value_stays_in_its_place_and_clearing_one_moves_no_other():
    assert typed("add", "[1, 2]", "", b="5") == ("[1, 5]", "")
    assert typed("add", "[1]", "", b="5") == ("[1]", '{"b": 5}')
    assert typed("restock", '[1, 0.1, "x"]', "", share="") == ("[1]", '{"note": "x"}')
    assert typed("spread", "", "", second="9") == ("[1, 9]", "")
    assert typed("spread", "[7, 8, 9, 10]", "", third="") == ("[7, 8, 3, 10]", "")
    assert typed("add", "[1, 2, 3]", "", a="") == {
        "a": "This is needed, since a later argument is given."
    }


def test_unions_sequences_paths_and_spaces_are_read_as_they_are_meant():
    texts = {"folder": "2027", "when": "2027-01-01", "key": '"7"', "separator": " "}
    args, kwargs = typed("odd", "", "", days='["2027-01-02"]', opens="9:00", **texts)
    assert (args, untag(json.loads(kwargs))) == (
        '["2027"]',
        {"when": date(2027, 1, 1), "key": "7", "separator": " "}
        | {"days": [date(2027, 1, 2)], "opens": time(9)},
    )
    form = ArgumentsForm({"job": "odd", "args": args, "kwargs": kwargs}, UTC)
    assert texts.items() <= shown(form).items()
    assert form.fields["opens"].help_text.startswith("Local.")
    assert typed("odd", "", "", days="1, 2").keys() == {"days"}
    assert typed("odd", "", "", count="3").keys() == {"folder"}  # its default cannot be stored


def test_a_subclass_with_its_own_layout_has_each_input_once_and_keeps_its_locks(
    admin_client, monkeypatch
):
    entry, pages = make_entry(job="add", args=[1], retries=2), admin.site.get_model_admin(Entry)
    monkeypatch.setattr(
        pages, "fieldsets", [(None, {"fields": [("name", "job"), ("args", "kwargs"), "schedule"]})]
    )
    monkeypatch.setattr(pages, "readonly_fields", ["job"])
    assert admin_client.get(url("entry_change", entry)).content.count(b'name="argument-a"') == 1
    edit(admin_client, entry, **{"argument-a": "9"})
    assert entry.args == [9]
    monkeypatch.setattr(pages, "readonly_fields", ["args", "kwargs"])
    assert admin_client.post(url("entry_run_with", entry), {"args": "[1]"}).status_code == 403
    page = admin_client.get(url("entry_add"), {"copy": entry.pk, "_changelist_filters": "q=a"})
    admin_client.post(url("entry_add") + page.context["form_url"], inputs(page))
    assert Entry.objects.filter(args=[9], retries=2).count() == 2


def test_typed_inputs_outlast_bad_json_and_a_misspelt_job(admin_client):
    entry = make_entry(job="add", args=[1])
    refused = edit(admin_client, entry, kwargs="{", **{"argument-a": "5"})
    refused = submit(admin_client, entry, inputs(refused), kwargs="", job="addd")
    submit(admin_client, entry, inputs(refused), job="add")
    assert (entry.args, entry.kwargs) == ([5], {})


def test_an_input_does_not_undo_another_persons_arguments_in_silence(admin_client):
    entry = make_entry(job="add", kwargs={"a": 1})
    opened = inputs(admin_client.get(url("entry_change", entry)))
    update(entry, kwargs={"a": 2})
    submit(admin_client, entry, opened, description="Mine")
    assert (entry.kwargs, entry.description) == ({"a": 2}, "Mine")
    warned = submit(admin_client, entry, opened, **{"argument-b": "3"})
    assert 'changed to “{"a": 2}”' in text(warned)
    assert entry.kwargs == {"a": 2}


def test_a_commands_inputs_come_from_its_parser_and_are_stored_as_its_words(tmp_path):
    texts = {"table": "orders", "columns": "id\nprice", "days": "-3", "format": "csv"}
    texts |= {"dry_run": "true", "no_input": "true", "zip": "false", "tag": "a b\nc"}
    args, kwargs = typed("command:check", "", "", **texts)
    assert (args, kwargs) == (
        '["orders", "id", "price", "--days=-3", "--format=csv", "--dry-run", "--no-input", '
        '"--no-zip", "--tag=a b", "--tag=c"]',
        "",
    )
    assert shown(form := ArgumentsForm({"job": "command:check", "args": args}, UTC)) == texts
    assert form.fields["days"].help_text == "Go back 7 days. A whole number."
    assert typed("command:check", "", "", days="x") == {
        "days": '"x" is not a whole number.',
        "table": "This argument is required.",
    }
    (kept := tmp_path / "kept").write_text("kept")
    assert str(kept) in typed("command:check", '["t"]', "", out=str(kept))[0]
    assert kept.read_text() == "kept"


def test_a_commands_stored_words_and_keywords_are_read_and_the_others_kept():
    args, kwargs = '["-v", "2", "orders", "-d", 30]', '{"format": "csv", "interactive": false}'
    form = ArgumentsForm({"job": "command:check", "args": args, "kwargs": kwargs}, UTC)
    assert shown(form) == {"table": "orders", "days": "30", "format": "csv", "no_input": "true"}
    assert not form.shows_all
    assert typed("command:check", args, kwargs, format="json", table="-x") == (
        '["-v", "2", "-d", "30", "--format=json", "--", "-x"]',
        '{"interactive": false}',
    )
    assert typed("command:check", '["t"]', kwargs, json="false", no_cache="true") == (
        '["t", "--no-cache"]',
        kwargs,
    )


def test_a_run_with_other_arguments_leaves_the_entry_as_it_is(admin_client):
    entry = make_entry(job="add", args=[1])
    page = url("entry_run_with", entry)
    opened = inputs(admin_client.get(page))
    assert "not a whole number" in text(admin_client.post(page, opened | {"argument-b": "x"}))
    assert "do not fit add" in text(admin_client.post(page, opened | {"kwargs": '{"c": 1}'}))
    assert "is queued" in text(admin_client.post(page, opened | {"argument-b": "2"}, follow=True))
    assert Run.objects.values_list("entry", "args", "kwargs").get() == (entry.pk, [1], {"b": 2})
    assert Entry.objects.values_list("args", "kwargs").get() == ([1], {})


def test_other_arguments_need_the_rights_to_run_and_to_change(staff):
    page = url("entry_run_with", entry := make_entry())
    for codename in ("run_entry", "change_entry"):
        client = staff(codename)
        assert "other arguments" not in text(client.get(url("entry_change", entry)))
        assert client.post(page, {"args": "[1]"}).status_code == 403
    assert staff("run_entry", "change_entry").post(page, {"args": "[1]"}).status_code == 302
    assert Run.objects.get().args == [1]
