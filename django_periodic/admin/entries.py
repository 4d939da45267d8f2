"""The entry admin, which combines an entry's page with the list, the actions and the overview."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_periodic.admin import display
from django_periodic.admin.charts import CHART_LENGTH, duration_chart
from django_periodic.admin.entry_actions import EntryActions
from django_periodic.admin.entry_fields import FIELDSETS, label_of, value_text, zone_help
from django_periodic.admin.entry_list import EntryList
from django_periodic.admin.entry_state import summarize_entries
from django_periodic.admin.forms import EntryForm, ExplainForm
from django_periodic.admin.halting import Halting
from django_periodic.admin.overview import overview
from django_periodic.admin.preview import PREVIEWED_FIELDS, job_cards, preview, zone_names
from django_periodic.core.validation import ENTRY_FIELDS
from django_periodic.explaining import explain
from django_periodic.models import Entry, Node, Run
from django_periodic.monitoring.health_queries import latest_failures


class EntryAdmin(EntryList, EntryActions, Halting):
    """The admin for entries. It also serves the overview and the form's preview."""

    form = EntryForm
    fieldsets = FIELDSETS
    actions = EntryActions.actions

    def get_fieldsets(self, request: HttpRequest, obj: Entry | None = None) -> Any:
        # Those who may only look get a table, which shows bad values and durations as they are.
        is_read_only = obj is not None and not self.has_change_permission(request, obj)
        return [] if is_read_only else super().get_fieldsets(request, obj)

    def save_model(self, request: HttpRequest, obj: Entry, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_data if change else None)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        form = context["adminform"].form
        typed = {name: form[name].value() for name in PREVIEWED_FIELDS if name in form.fields}
        # Read afresh: a refused form has left its values on the instance.
        if entry := self.get_queryset(request).filter(pk=form.instance.pk).first():
            context |= self._summary_context(request, entry)
            typed = {n: value_text(n, getattr(entry, n)) for n in PREVIEWED_FIELDS} | typed
        context |= {"preview": preview(typed), "jobs": job_cards, "zones": zone_names}
        return super().render_change_form(request, context, *args, **kwargs)

    def _summary_context(self, request: HttpRequest, entry: Entry) -> dict[str, Any]:
        """Return the template context for the read-only parts of an entry's page."""
        summary = summarize_entries([entry], runs_each=CHART_LENGTH)[entry.pk]
        failure = latest_failures([entry.pk]).get(entry.pk)
        shown = {name: value_text(name, getattr(entry, name)) for name in ENTRY_FIELDS}
        return {
            "title": entry.name,
            "subtitle": None,
            "original": entry,
            "summary": summary,
            "last_run": display.when(entry.last_run_at),
            "chart": duration_chart(summary.runs),
            "failure": failure,
            "failure_time": failure and display.time_text(failure.scheduled_for),
            "failure_cause": failure and display.cause(failure),
            "values": [(label_of(name), text) for name, text in shown.items() if text],
            "overrides": [
                (name, label_of(name), value_text(name, in_code), shown[name])
                for name, in_code in entry.overrides.items()
            ],
            "may_run": self.has_run_permission(request, entry),
            "may_pause": self.has_pause_permission(request, entry) and not entry.retired,
            **(self._explanation(request, entry) if self._may_view(request, Run) else {}),
        }

    def _explanation(self, request: HttpRequest, entry: Entry) -> dict[str, Any]:
        form = ExplainForm(request.GET)
        answer = explain(entry, form.cleaned_data["at"]) if form.is_valid() else None
        return {
            "explain_form": form,
            "explain_help": zone_help(),
            "answer": answer,
            "answer_time": answer and display.time_text(answer.at),
        }

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._route("overview/", self._overview_view, "overview"),
            self._route("preview/", self._preview_view, "preview"),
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
            **overview(self.get_queryset(request)),
        )

    def _preview_view(self, request: HttpRequest) -> HttpResponse:
        if not (self.has_add_permission(request) or self.has_view_or_change_permission(request)):
            raise PermissionDenied
        template = "admin/django_periodic/entry/preview.html"
        return TemplateResponse(request, template, {"preview": preview(request.GET)})
