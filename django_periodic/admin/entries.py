"""The entry admin, which combines an entry's page with the list, the actions and the overview."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_periodic.admin import display
from django_periodic.admin.backfilling import Backfilling
from django_periodic.admin.chain import draw_chain
from django_periodic.admin.charts import CHART_LENGTH, duration_chart
from django_periodic.admin.dependents import name_dependents
from django_periodic.admin.entry_actions import EntryActions
from django_periodic.admin.entry_fields import label_of, value_text, zone_named
from django_periodic.admin.entry_form import EntryFormPages
from django_periodic.admin.entry_history import EntryHistory
from django_periodic.admin.entry_list import EntryList
from django_periodic.admin.entry_state import overrides_of, summarize_entries
from django_periodic.admin.family_actions import FamilyActions
from django_periodic.admin.forms import ExplainForm
from django_periodic.admin.halting import Halting
from django_periodic.admin.limits import limits_of_entry
from django_periodic.admin.missed import missed_overview
from django_periodic.admin.occurrence_calendar import occurrence_calendar
from django_periodic.admin.overview import overview
from django_periodic.core.discovery import all_jobs
from django_periodic.core.validation import ENTRY_FIELDS, to_instant
from django_periodic.explaining import explain
from django_periodic.models import Entry, Node, Run
from django_periodic.monitoring.health_queries import latest_failures


def _chosen_occurrence(request: HttpRequest) -> datetime | None:
    """Return the time that a link in the chain has chosen. Anything else means the latest."""
    with suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(request.GET.get("occurrence", ""))
        return to_instant(at) if 1 < at.year < 9999 else None
    return None


def _takes_arguments(entry: Entry) -> bool:
    job = all_jobs().get(entry.job)
    return bool(job and (job.signature is None or job.signature.parameters))


def _in_own_zone(instant: datetime | None, entry: Entry) -> str:
    """Return a time as the entry's form shows it, unless the viewer's zone shows the same."""
    there = display.time_text(instant, zone_named(entry.timezone)) if instant else ""
    return there if instant and there != display.time_text(instant) else ""


class EntryAdmin(EntryList, EntryFormPages, EntryHistory, FamilyActions, Backfilling, Halting):
    """The admin for entries. It also serves the overview."""

    actions = EntryActions.actions

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        context["dependents"] = name_dependents([context["object"].name])
        return super().render_delete_form(request, context)

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        response = super().response_action(request, *args, **kwargs)
        if "deletable_objects" in (context := getattr(response, "context_data", None) or {}):
            context["entries"] = entries = list(context["queryset"])
            context["dependents"] = name_dependents({entry.name for entry in entries})
            # Django's page has an input for each row, and Django refuses a request with 1,000.
            context["queryset"] = [{"pk": ",".join(str(entry.pk) for entry in entries)}]
        return response

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        form = context["adminform"].form
        # Read afresh: a refused form has left its values on the instance.
        if entry := self.get_queryset(request).filter(pk=form.instance.pk).first():
            context |= self._summary_context(request, entry)
        return super().render_change_form(request, context, *args, **kwargs)

    def _summary_context(self, request: HttpRequest, entry: Entry) -> dict[str, Any]:
        """Return the template context for the read-only parts of an entry's page."""
        summary = summarize_entries([entry], runs_each=CHART_LENGTH)[entry.pk]
        failure = latest_failures([entry.pk]).get(entry.pk)
        shown = {
            name: value_text(name, getattr(entry, name), entry.timezone) for name in ENTRY_FIELDS
        }
        return {
            "title": entry.name,
            "subtitle": None,
            "original": entry,
            "summary": summary,
            "family_url": entry.family and self._family_url(entry.family),
            "chain": draw_chain(entry, self.get_queryset(request), _chosen_occurrence(request)),
            "limits": limits_of_entry(entry),
            "occurrences": occurrence_calendar(entry),
            "last_run": display.when(entry.last_run_at),
            "chart": duration_chart(summary.runs),
            "failure": failure,
            "failure_time": failure and display.time_text(failure.started_at or failure.due_at),
            "failure_cause": failure and display.cause(failure),
            "values": [(label_of(name), text) for name, text in shown.items() if text],
            "overrides": [
                (name, label_of(name), value_text(name, in_code, entry.timezone), shown[name])
                for name, in_code in overrides_of(entry).items()
            ],
            "may_run": self.has_run_permission(request, entry),
            "may_run_with": _takes_arguments(entry)
            and self._may_run_with_arguments(request, entry),
            "next_run_there": _in_own_zone(summary.next_run_at, entry),
            "may_pause": self.has_pause_permission(request, entry) and not entry.retired,
            **(self._explanation(request, entry) if self._may_view(request, Run) else {}),
        }

    def _explanation(self, request: HttpRequest, entry: Entry) -> dict[str, Any]:
        form = ExplainForm(request.GET, zone := zone_named(entry.timezone))
        answer = explain(entry, form.cleaned_data["at"]) if form.is_valid() else None
        return {
            "explain_form": form,
            "explain_zone": zone.key,
            "answer": answer,
            "answer_time": answer and display.time_text(answer.at, zone),
        }

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._route("overview/", self._overview_view, "overview"),
            *super()._own_urls(),
        ]

    def _overview_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        return self._page(
            request,
            "overview",
            title=_("Overview"),
            may_view_nodes=self._may_view(request, Node),
            may_run=self.has_run_permission(request),
            missed=missed_overview(self.get_queryset(request)),
            **overview(self.get_queryset(request)),
        )
