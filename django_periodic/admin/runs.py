"""The list of runs, and a run's page."""

import math
import re
from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.admin.base import PeriodicAdmin
from django_periodic.admin.entry_state import node_problems
from django_periodic.admin.filters import (
    EntryFilter,
    FinishedFilter,
    QuarterFilter,
    RunFamilyFilter,
    StatusFilter,
    TriggerFilter,
)
from django_periodic.admin.limits import limits_of_run
from django_periodic.admin.related_runs import related_runs
from django_periodic.core.activity import describe_progress, stored_progress
from django_periodic.core.payloads import from_whole_line, is_cut
from django_periodic.core.statuses import CUT_OFF, UNSTARTED, Status
from django_periodic.core.tags import tag
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry, Run
from django_periodic.models.cut_off import with_cut_off
from django_periodic.models.node import Coverage
from django_periodic.models.routing import primary
from django_periodic.models.run_notes import notes_on


def _progress(run: Run) -> dict[str, Any] | None:
    """Return what the page shows of a run's progress. The numbers are text, for any locale."""
    if (progress := stored_progress(run.progress)) is None:
        return None
    total, left = progress["total"], run.time_left
    return {
        "text": describe_progress(progress),
        "share": f"{min(progress['done'] / total, 1):.4f}" if total else "",
        "left": left and display.duration_text(timedelta(seconds=math.ceil(left.total_seconds()))),
    }


class RunAdmin(PeriodicAdmin):
    """The admin for runs, which can be revoked, stopped or run again, but not edited."""

    list_display = ("run", "outcome", "due", "late_by", "took")
    list_display_links = None
    list_filter = (
        EntryFilter,
        RunFamilyFilter,
        QuarterFilter,
        StatusFilter,
        FinishedFilter,
        TriggerFilter,
    )
    search_fields = ("entry_name", "job", "key")
    search_help_text = _("An entry, a job, a key, or a run's number such as #17.")
    sortable_by = ()
    actions = ("run_again", "revoke")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return (
            super().has_view_permission(request, obj)
            or self.has_revoke_permission(request, obj)
            or self.has_repeat_permission(request, obj)
        )

    def has_revoke_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return self._has_permission(request, "revoke_run")

    def has_repeat_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return self._has_permission(request, "repeat_run")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return with_cut_off(super().get_queryset(request).defer("output", "result", "cursor"))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Run], search_term: str
    ) -> tuple[QuerySet[Run], bool]:
        found, has_duplicates = super().get_search_results(request, queryset, search_term)
        if number := re.fullmatch(r"(?:(?:.*\s)?#\s*)?([0-9]{1,18})", search_term.strip()):
            found |= queryset.filter(pk=number[1])
        return found, has_duplicates

    def get_ordering(self, request: HttpRequest) -> tuple[str, ...]:
        # Sorted by key, one entry's few runs might be looked for in the whole table.
        return ("-due_at", "-pk") if "entry" in request.GET else ("-pk",)

    def get_fieldsets(self, request: HttpRequest, obj: Run | None = None) -> Any:
        return []

    @admin.display(description=_("run"))
    def run(self, run: Any) -> str:
        details = [f"#{run.pk}", run.get_trigger_display()]
        if run.attempt > 1:
            details.append(gettext("attempt %(number)d") % {"number": run.attempt})
        if run.idle_suspensions is not None:
            details.append(gettext("continued"))
        url = self._url(Run, "change", run.pk)
        link = format_html('<a href="{}">{}</a>', url, run.entry_name or run.job)
        return display.lines(link, display.aside(" · ".join(details)))

    @admin.display(description=_("status"))
    def outcome(self, run: Run) -> str:
        progress = run.shown_status == Status.RUNNING and stored_progress(run.progress)
        cause = describe_progress(progress) if progress else display.cause(run)
        return display.lines(display.status_badge(run), cause and display.aside(cause))

    @admin.display(description=_("due"))
    def due(self, run: Run) -> str:
        return display.when(run.due_at)

    @admin.display(description=_("lateness"))
    def late_by(self, run: Run) -> str:
        return display.NOTHING if run.lateness is None else display.duration_text(run.lateness)

    @admin.display(description=_("duration"))
    def took(self, run: Run) -> str:
        if run.started_at and run.shown_status in (Status.LOST, CUT_OFF):
            return gettext("unknown")
        return display.NOTHING if run.duration is None else display.duration_text(run.duration)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        run = context["original"]
        nodes = Coverage.read() if run.status == Status.PENDING else Coverage([])
        may_revoke = self.has_revoke_permission(request, run)
        context |= {
            "title": str(run),
            "subtitle": None,
            "badge": display.status_badge(run),
            "entry": Entry.objects.using(primary()).filter(pk=run.entry_id).only("name").first(),
            "notes": notes_on(run),
            # The page's script renews all of the page when this changes.
            "state": f"{run.shown_status} {run.cancel_requested} {len(run.error)} {run.reason}",
            "read_at": display.time_text(clock.now()),
            "output": from_whole_line(run.output),
            "is_output_cut": is_cut(run.output),
            "error": from_whole_line(run.error),
            "is_error_cut": is_cut(run.error),
            "times": self._times(run),
            "retry": run.next_run() if run.is_retried else None,
            "progress": _progress(run),
            "cursor": None if run.cursor is None else display.json_text(tag(run.cursor)),
            "covers": run.covers_until and display.time_text(run.covers_until),
            "arguments": display.json_text(tag(run.args)),
            "keywords": display.json_text(tag(run.kwargs)),
            "result": None if run.result is None else display.json_text(run.result, indent=2),
            "problems": [t for t in node_problems(nodes, run.job, run.queue) if t != run.reason],
            "limits": limits_of_run(run),
            **related_runs(run, self.get_queryset(request)),
            "may_revoke": may_revoke and run.status in UNSTARTED,
            "may_stop": may_revoke and run.status == Status.RUNNING and not run.cancel_requested,
            "may_repeat": run.is_finished
            and run.status != Status.SUSPENDED
            and self.has_repeat_permission(request, run),
        }
        return super().render_change_form(request, context, *args, **kwargs)

    def _times(self, run: Run) -> list[tuple[str, str]]:
        end = gettext("Found lost") if run.status == Status.LOST else gettext("Finished")
        times = [
            (gettext("Due"), display.when(run.due_at)),
            (gettext("Started"), display.when(run.started_at)),
            (end, display.when(run.finished_at)),
            (gettext("Lateness"), self.late_by(run)),
            (gettext("Duration"), self.took(run)),
        ]
        if run.scheduled_for != run.due_at:
            times.insert(0, (gettext("Scheduled for"), display.when(run.scheduled_for)))
        return times

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._button("repeat", self.run_again, self.has_repeat_permission),
            self._button("revoke", self.revoke, self.has_revoke_permission),
            self._button("stop", self._stop, self.has_revoke_permission),
        ]

    @admin.action(description=_("Run again"), permissions=["repeat"])
    def run_again(self, request: HttpRequest, queryset: Any) -> None:
        queued = []
        for run in list(queryset):
            try:
                queued.append(again := run.run_again())
            except PeriodicError as error:
                self._report_refusal(request, run, error)
            else:
                note = gettext("Queued again as run #%(id)d.") % {"id": again.pk}
                self.log_change(request, run, note)
        self._announce_queued(request, queued)

    @admin.action(description=_("Revoke"), permissions=["revoke"])
    def revoke(self, request: HttpRequest, queryset: Any) -> None:
        runs = list(queryset)
        revoked = [run for run in runs if run.revoke()]
        for run in revoked:
            self.log_change(request, run, gettext("Revoked."))
        if count := len(revoked):
            text = ngettext("Revoked %(count)d run.", "Revoked %(count)d runs.", count)
            self.message_user(request, text % {"count": count}, messages.SUCCESS)
        if count := len(runs) - len(revoked):
            text = ngettext(
                "%(count)d run had already started or ended.",
                "%(count)d runs had already started or ended.",
                count,
            )
            self.message_user(request, text % {"count": count}, messages.WARNING)

    def _stop(self, request: HttpRequest, queryset: Any) -> None:
        run = queryset.get()
        if run.revoke(terminate=True):
            self.log_change(request, run, gettext("Asked to stop."))
            self.message_user(request, gettext("The run was asked to stop."), messages.SUCCESS)
        else:
            self.message_user(request, gettext("The run had already ended."), messages.WARNING)
