"""The list of entries."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import display
from django_periodic.admin.base import PeriodicAdmin, PeriodicChangeList
from django_periodic.admin.charts import run_label
from django_periodic.admin.entry_state import EntrySummary, summarize_entries
from django_periodic.admin.filters import OriginFilter, OutcomeFilter, StateFilter
from django_periodic.models import Entry, Run

STRIP_LENGTH = 10


class _EntryChangeList(PeriodicChangeList):
    """A change list that attaches an `EntrySummary` to each entry on the page."""

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        found = summarize_entries(self.result_list, runs_each=STRIP_LENGTH)
        model_admin: Any = self.model_admin
        may_view_runs = model_admin._may_view(request, Run)
        for entry in self.result_list:
            entry.summary, entry.may_view_runs = found[entry.pk], may_view_runs


class EntryList(PeriodicAdmin):
    """The part of `EntryAdmin` that defines the list's columns, filters and search."""

    list_display = ("entry", "current_state", "timing", "next_run", "recent_runs")
    list_display_links = None
    list_filter = (StateFilter, OutcomeFilter, OriginFilter)
    search_fields = ("name", "job")
    ordering = ("name",)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return _EntryChangeList

    @admin.display(description=_("name"), ordering="name")
    def entry(self, entry: Any) -> str:
        origin = ""
        if entry.declared:
            origin = gettext("code, overridden") if entry.overrides else gettext("code")
        return display.lines(
            format_html('<a href="{}">{}</a>', self._url(Entry, "change", entry.pk), entry.name),
            origin and format_html('<span class="periodic-tag">{}</span>', origin),
            entry.job != entry.name and display.aside(entry.job),
        )

    @admin.display(description=_("state"))
    def current_state(self, entry: Any) -> str:
        summary: EntrySummary = entry.summary
        notes = (display.aside(display.shorten(text, 240), tone) for tone, text in summary.notes)
        return display.lines(summary.badge, *notes)

    @admin.display(description=_("schedule"))
    def timing(self, entry: Any) -> str:
        raw = format_html("<code>{}</code>", display.shorten(entry.schedule))
        if (schedule := entry.summary.schedule) is None:
            return display.lines(raw, display.aside(entry.timezone))
        return display.lines(schedule.describe(), display.aside(display.lines(raw, schedule.zone)))

    @admin.display(description=_("next run"), ordering="next_run_at")
    def next_run(self, entry: Any) -> str:
        return display.when(entry.summary.next_run_at)

    @admin.display(description=_("recent runs"))
    def recent_runs(self, entry: Any) -> str:
        if not (runs := entry.summary.runs):
            last = entry.get_last_status_display()  # its history may have been pruned
            return display.aside(last or gettext("never run"))
        if entry.may_view_runs:
            mark = '<a class="periodic-is-{0}" title="{1}" aria-label="{1}" href="{2}"></a>'
            marks = [(r.status, run_label(r), self._url(Run, "change", r.pk)) for r in runs]
        else:
            mark = '<span class="periodic-is-{0}" title="{1}" aria-label="{1}" role="img"></span>'
            marks = [(r.status, run_label(r), "") for r in runs]
        last = runs[-1]
        age = display.relative(last.finished_at or last.started_at or last.scheduled_for)
        return format_html(
            '<span class="periodic-strip">{}</span> {}',
            format_html_join("", mark, marks),
            display.aside(f"{display.status_label(last)}, {age}"),
        )
