"""Rows to show, and a way to use the admin's pages as a browser without JavaScript would."""

import html
import re
from datetime import timedelta
from html.parser import HTMLParser

from django.urls import reverse

from django_periodic import clock
from django_periodic.core.declarations import fields_to_json
from django_periodic.core.validation import clean_entry
from django_periodic.models import Entry, Node, Run
from django_periodic.models.entry import FINGERPRINT


def url(name, *rows):
    return reverse(f"admin:django_periodic_{name}", args=[row.pk for row in rows])


def text(response):
    """What a reader sees in the page's main part."""
    assert response.status_code == 200
    markup = response.content.decode().rpartition("<main")[2]
    markup = re.sub(
        r'<(datalist|select|nav id="changelist-filter").*?</(datalist|select|nav)>',
        "",
        markup,
        flags=re.S,
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class _Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self.open = {}, None

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        name, kind = attrs.get("name"), attrs.get("type")
        if tag == "input" and name and kind != "submit":
            if kind != "checkbox" or "checked" in attrs:
                self.values[name] = attrs.get("value", "on" if kind == "checkbox" else "")
        elif tag in ("textarea", "select"):
            self.open, self.values[name] = name, ""
        elif tag == "option" and "selected" in attrs:
            self.values[self.open] = attrs["value"]

    def handle_data(self, data):
        if self.open and self.lasttag == "textarea":
            self.values[self.open] = data.removeprefix("\n").replace("\n", "\r\n")

    def handle_endtag(self, tag):
        if tag in ("textarea", "select"):
            self.open = None


def inputs(response):
    """What submitting the page untouched would send."""
    assert response.status_code == 200
    parser = _Inputs()
    parser.feed(response.content.decode())
    return parser.values


def submit(client, entry, sent, **changes):
    """A change to None clears a checkbox."""
    data = {name: value for name, value in (sent | changes).items() if value is not None}
    response = client.post(url("entry_change", entry), data)
    entry.refresh_from_db()
    return response


def edit(client, entry, **changes):
    return submit(client, entry, inputs(client.get(url("entry_change", entry))), **changes)


def errors(response):
    assert response.status_code == 200
    return {name: " ".join(e) for name, e in response.context["adminform"].form.errors.items()}


def act(client, action, *rows, **more):
    data = {"action": action, "index": 0, "_selected_action": [row.pk for row in rows], **more}
    return client.post(url(f"{rows[0]._meta.model_name}_changelist"), data, follow=True)


def update(entry, **columns):
    Entry.objects.filter(pk=entry.pk).update(**columns)
    entry.refresh_from_db()
    return entry


def make_entry(name="nightly", job="note", schedule="0 2 * * *", **fields):
    return Entry.objects.create(name=name, job=job, schedule=schedule, **fields)


def make_declared(**fields):
    values = clean_entry({"name": "coded", "job": "note", "schedule": "*/10 * * * *", **fields})
    entry = Entry.objects.create(**values)
    return update(entry, declared=fields_to_json(values), declared_name=entry.name)


def as_planned(entry, **columns):
    """Leave the row as a node would have."""
    return update(update(entry, **columns), changed_at=None, planned_from=FINGERPRINT)


def make_run(entry, status="succeeded", minutes_ago=5, **columns):
    at = clock.now() - timedelta(minutes=minutes_ago)
    times = {"scheduled_for": at, "due_at": at}
    if status not in ("pending", "skipped"):
        times["started_at"] = at + timedelta(milliseconds=40)
    if status not in ("pending", "running"):
        times["finished_at"] = at + timedelta(seconds=3)
    own = {"entry": entry, "entry_name": entry.name, "job": entry.job, "status": status}
    return Run.objects.create(**own | times | columns)


def make_node(key=1, jobs=("note",), **columns):
    now = clock.now()
    times = {"started_at": now, "last_tick_at": now, "alive_until": now + timedelta(seconds=30)}
    return Node.objects.create(
        id=key, host=f"host-{key}", pid=7, jobs=list(jobs), **times | columns
    )
