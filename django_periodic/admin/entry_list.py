"""The list of entries."""

from functools import cached_property
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import F
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.admin.base import PeriodicAdmin, PeriodicChangeList
from django_periodic.admin.charts import run_label
from django_periodic.admin.entry_state import EntrySummary, overrides_of, summarize_entries
from django_periodic.admin.family_state import family_rows
from django_periodic.admin.filters import FamilyFilter, OriginFilter, OutcomeFilter, StateFilter
from django_periodic.core.conf import get_settings
from django_periodic.models import Entry, Family, Run
from django_periodic.models.members import families_among
from django_periodic.monitoring.health_queries import stuck_runs

STRIP_LENGTH = 10


class _EntryChangeList(PeriodicChangeList):
    """A change list that attaches an `EntrySummary` to each entry on the page.

    Until it is searched or filtered, it shows one row for each family in place of the members.
    """

    @cached_property
    def _folded(self) -> list[Family]:
        is_narrowed = self.query or self.get_filters_params() or self.is_popup
        return [] if is_narrowed else list(families_among(self.root_queryset))

    def get_queryset(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        entries = super().get_queryset(request, *args, **kwargs)
        return entries.exclude(family__in=[family.name for family in self._folded])

    def get_ordering(self, request: HttpRequest, queryset: Any) -> list[Any]:
        """Put the entries without a next run last, whichever way the list is sorted."""
        next_run = F("next_run_at")
        orders = {
            "next_run_at": next_run.asc(nulls_last=True),
            "-next_run_at": next_run.desc(nulls_last=True),
        }
        return [orders.get(str(order), order) for order in super().get_ordering(request, queryset)]

    def _rows(self, families: list[Family]) -> list[dict[str, Any]]:
        stuck = stuck_runs(clock.now(), get_settings().overdue_after) if families else []
        return family_rows(families, self.root_queryset, stuck)

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        found = summarize_entries(self.result_list, runs_each=STRIP_LENGTH)
        model_admin: Any = self.model_admin
        may_view_runs = model_admin._may_view(request, Run)
        for entry in self.result_list:
            entry.summary, entry.may_view_runs = found[entry.pk], may_view_runs
            page = model_admin._url(Entry, "change", entry.pk)
            entry.url = model_admin._keeping_filters(request, page)
        self.families = self._rows(self._folded if self.page_num == 1 else [])
        self.opened_family = None
        if "family" in request.GET and not self.is_popup:
            for row in self._rows(
                list(families_among(self.root_queryset).filter(name=request.GET["family"]))
            ):
                self.opened_family = row | model_admin._family_buttons(request, row["family"])


class EntryList(PeriodicAdmin):
    """The part of `EntryAdmin` that defines the list's columns, filters and search."""

    list_display = ("entry", "current_state", "timing", "next_run", "recent_runs")
    list_display_links = None
    list_filter = (StateFilter, OutcomeFilter, OriginFilter, FamilyFilter)
    search_fields = ("name", "job", "description")
    ordering = ("name",)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return _EntryChangeList

    @admin.display(description=_("name"), ordering="name")
    def entry(self, entry: Any) -> str:
        origin = ""
        if entry.declared:
            origin = gettext("code, overridden") if overrides_of(entry) else gettext("code")
        return display.lines(
            format_html('<a href="{}">{}</a>', entry.url, entry.name),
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
        summary: EntrySummary = entry.summary
        return summary.next_run

    @admin.display(description=_("recent runs"))
    def recent_runs(self, entry: Any) -> str:
        if not (runs := entry.summary.runs):
            last = entry.get_last_status_display()  # its history may have been pruned
            return display.aside(last or gettext("never run"))
        if entry.may_view_runs:
            mark = '<a class="periodic-is-{0}" title="{1}" aria-label="{1}" href="{2}"></a>'
            marks = [(r.shown_status, run_label(r), self._url(Run, "change", r.pk)) for r in runs]
        else:
            mark = '<span class="periodic-is-{0}" title="{1}" aria-label="{1}" role="img"></span>'
            marks = [(r.shown_status, run_label(r), "") for r in runs]
        last = runs[-1]
        age = display.relative(last.finished_at or last.started_at or last.scheduled_for)
        return format_html(
            '<span class="periodic-strip">{}</span> {}',
            format_html_join("", mark, marks),
            display.aside(f"{display.status_label(last)}, {age}"),
        )
