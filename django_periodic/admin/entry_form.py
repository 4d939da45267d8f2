"""The pages on which an entry is added, copied and edited."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.utils import flatten
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_periodic.admin.arguments import ArgumentsForm
from django_periodic.admin.base import PeriodicAdmin
from django_periodic.admin.dependents import reporting_rename
from django_periodic.admin.entry_fields import FIELDSETS, zone_named
from django_periodic.admin.forms import EntryForm
from django_periodic.admin.preview import PREVIEWED_FIELDS, job_cards, preview
from django_periodic.core.validation import (
    ARGUMENT_FIELDS,
    ENTRY_FIELDS,
    MAX_NAME_LENGTH,
    TIMING_FIELDS,
)
from django_periodic.models import Entry
from django_periodic.schedules.zone_search import zone_keywords


def _with_values_unfolded(fieldsets: Any, form: Any) -> list[Any]:
    """Open each folded section that holds a value which the page shows nowhere else."""
    arguments = getattr(form, "arguments", None)
    shown = ARGUMENT_FIELDS if arguments and arguments.shows_all else ()
    filled = {name for name in form.fields if name not in shown and form[name].value()}
    return [
        (title, options | {"classes": [c for c in options.get("classes", ()) if c != "collapse"]})
        if filled.intersection(flatten(options["fields"]))
        else (title, options)
        for title, options in fieldsets
    ]


def _sections(fieldsets: Any) -> dict[str, int]:
    """Return the position of each field's section. A subclass may have arranged them in any way."""
    return {
        name: at for at, (_title, each) in enumerate(fieldsets) for name in flatten(each["fields"])
    }


class EntryFormPages(PeriodicAdmin):
    """The part of `EntryAdmin` that shows and saves the form, and answers its scripts."""

    form = EntryForm
    fieldsets = FIELDSETS

    def get_fieldsets(self, request: HttpRequest, obj: Entry | None = None) -> Any:
        # Those who may only look get a table, which shows bad values and durations as they are.
        is_read_only = obj is not None and not self.has_change_permission(request, obj)
        return [] if is_read_only else super().get_fieldsets(request, obj)

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Start a copy from its source, also in the fields that a subclass hides or locks."""
        form: Any = super().get_form(request, obj, *args, **kwargs)
        if obj is not None or "copy" not in request.GET:
            return form
        source = self._permitted_object(request, request.GET["copy"], self.has_view_permission)
        copied = {field: getattr(source, field) for field in ENTRY_FIELDS}
        copied["name"] = (_("Copy of %s") % source.name)[:MAX_NAME_LENGTH]

        class CopyForm(form):  # type: ignore[misc]
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(*args, **kwargs | {"instance": Entry(**copied)})

        return CopyForm

    def save_model(self, request: HttpRequest, obj: Entry, form: Any, change: bool) -> None:
        with reporting_rename(self, request, obj.pk):
            obj.save(update_fields=form.changed_data if change else None)
        is_retimed = not change or {*TIMING_FIELDS, "ends_at"}.intersection(form.changed_data)
        if is_retimed and (schedule := preview({}, obj)["schedule"]) and schedule.is_over:
            text = _(
                "“%s” has no time to come, so it will not run. Check its schedule, zone and end."
            )
            self.message_user(request, text % obj.name, messages.WARNING)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        page = context["adminform"]
        page.fieldsets = _with_values_unfolded(page.fieldsets, form := page.form)
        typed = {name: form[name].value() for name in PREVIEWED_FIELDS if name in form.fields}
        previews = preview(typed, context["original"])
        context |= {"preview": previews, "jobs": job_cards, "zones": zone_keywords}
        context["sections"] = sections = _sections(page.fieldsets)
        context["arguments_at"] = sections.get("job", sections.get("args", 0))
        if "copy" in request.GET and kwargs.get("add"):
            kwargs["form_url"] = f"?{urlencode({'copy': request.GET['copy']})}"
        return super().render_change_form(request, context, *args, **kwargs)

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._route("preview/", self._preview_view, "preview"),
            self._route("arguments/", self._arguments_view, "arguments"),
            *super()._own_urls(),
        ]

    def _require_form_access(self, request: HttpRequest) -> None:
        if not (self.has_add_permission(request) or self.has_view_or_change_permission(request)):
            raise PermissionDenied

    def _preview_view(self, request: HttpRequest) -> HttpResponse:
        self._require_form_access(request)
        entry = self.get_object(request, request.GET["id"]) if request.GET.get("id") else None
        entry = entry if entry and self.has_view_or_change_permission(request, entry) else None
        context = {"preview": preview(request.GET.dict(), entry)}
        return TemplateResponse(request, "admin/django_periodic/entry/preview.html", context)

    def _arguments_view(self, request: HttpRequest) -> HttpResponse:
        """Return the inputs for the chosen job. It takes a POST, since the JSON may be long."""
        self._require_form_access(request)
        context = {
            "arguments": ArgumentsForm(request.POST, zone_named(request.POST.get("timezone")))
        }
        return TemplateResponse(request, "admin/django_periodic/entry/arguments.html", context)
