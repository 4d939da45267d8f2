"""The actions on entries, which are offered in the list and on an entry's page."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, Fieldset
from django.contrib.admin.utils import flatten_fieldsets
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import display
from django_periodic.admin.base import PeriodicAdmin
from django_periodic.admin.dependents import reporting_rename
from django_periodic.admin.entry_fields import label_of
from django_periodic.admin.entry_state import overrides_of
from django_periodic.admin.forms import PauseForm, RunForm
from django_periodic.admin.preview import preview
from django_periodic.core.validation import ARGUMENT_FIELDS, InvalidFieldsError
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry
from django_periodic.models.routing import primary

_NAMES_SHOWN = 20


def pause_note(reason: str, until: Any) -> str:
    """Return what the admin's history says of a pause."""
    note = gettext("Paused.")
    if until:
        note = gettext("Paused until %(time)s.") % {"time": display.time_text(until)}
    return f"{note} {reason}".strip()


class EntryActions(PeriodicAdmin):
    """The part of `EntryAdmin` that runs, pauses, resumes and resets entries."""

    actions = ("run_now", "pause", "pause_with_reason", "resume")

    def has_run_permission(self, request: HttpRequest, obj: Entry | None = None) -> bool:
        return self._has_permission(request, "run_entry")

    def has_pause_permission(self, request: HttpRequest, obj: Entry | None = None) -> bool:
        return self._has_permission(request, "pause_entry")

    def has_view_permission(self, request: HttpRequest, obj: Entry | None = None) -> bool:
        """Those who may run or pause entries must be able to find them."""
        may_act = self.has_run_permission(request, obj) or self.has_pause_permission(request, obj)
        return may_act or super().has_view_permission(request, obj)

    def _may_run_with_arguments(self, request: HttpRequest, obj: Entry | None) -> bool:
        """Whether they may run the entry, and its form would let them change the arguments."""
        if not (self.has_run_permission(request, obj) and self.has_change_permission(request, obj)):
            return False
        locked = {*self.get_readonly_fields(request, obj), *(self.get_exclude(request, obj) or ())}
        editable = set(flatten_fieldsets(self.get_fieldsets(request, obj))) - locked
        return editable.issuperset(ARGUMENT_FIELDS)

    def _own_urls(self) -> list[URLPattern]:
        return [
            *super()._own_urls(),
            self._button("run", self.run_now, self.has_run_permission),
            self._button("resume", self.resume, self.has_pause_permission),
            self._button("reset", self._reset, self.has_change_permission),
            self._route("<path:object_id>/pause/", self._pause_view, "pause"),
            self._route("<path:object_id>/run-with/", self._run_with_view, "run_with"),
        ]

    @admin.action(description=_("Run now"), permissions=["run"])
    def run_now(self, request: HttpRequest, queryset: Any) -> None:
        runs = []
        for entry in queryset:
            try:
                runs.append(run := entry.run_now())
            except PeriodicError as error:
                self._report_refusal(request, entry, error)
            else:
                self.log_change(request, entry, gettext("Queued run #%(id)d.") % {"id": run.pk})
        self._announce_queued(request, runs)

    @admin.action(description=_("Pause"), permissions=["pause"])
    def pause(self, request: HttpRequest, queryset: Any) -> None:
        self._pause(request, list(queryset), reason="", until=None)

    @admin.action(description=_("Pause with a reason or an end…"), permissions=["pause"])
    def pause_with_reason(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        form = PauseForm(request.POST if "_pause" in request.POST else None)
        if form.is_valid():
            self._pause(request, list(queryset), **form.cleaned_data)
            return None
        repeated = ("action", "select_across", "index", ACTION_CHECKBOX_NAME)
        selection = [(name, value) for name in repeated for value in request.POST.getlist(name)]
        return self._pause_page(request, form, list(queryset), selection, request.get_full_path())

    @admin.action(description=_("Resume"), permissions=["pause"])
    def resume(self, request: HttpRequest, queryset: Any) -> None:
        entries = list(queryset.filter(enabled=False, retired=False))
        Entry.objects.filter(pk__in=[entry.pk for entry in entries]).resume()
        for entry in entries:
            self.log_change(request, entry, gettext("Resumed."))
        text = ngettext("Resumed %(count)d entry.", "Resumed %(count)d entries.", len(entries))
        self._report(request, text, len(entries))
        if queryset.filter(retired=True).exists():
            text = gettext("A retired entry comes back only when code declares it again.")
            self.message_user(request, text, messages.WARNING)

    def _run_with_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Ask for arguments and run the entry with them once. The entry itself is not saved."""
        entry = self._permitted_object(request, object_id, self._may_run_with_arguments)
        back = self._keeping_filters(request, self._url(Entry, "change", entry.pk))
        form = RunForm(entry, request.POST if request.method == "POST" else None)
        if form.is_valid():
            entry.args, entry.kwargs = form.cleaned_data["args"], form.cleaned_data["kwargs"]
            try:
                run = entry.run_now()
            except InvalidFieldsError as error:
                for name, problem in error.problems.items():
                    is_ours = name in form.fields
                    form.add_error(
                        name if is_ours else None, problem if is_ours else f"{name}: {problem}"
                    )
            else:
                note = gettext("Queued run #%(id)d with other arguments.") % {"id": run.pk}
                self.log_change(request, entry, note)
                self._announce_queued(request, [run])
                return HttpResponseRedirect(back)
        is_folded = form.arguments.shows_all and form.arguments.fields
        title, classes = gettext("Arguments as JSON"), ["collapse"] if is_folded else []
        return self._page(
            request,
            "entry/run_with",
            title=gettext("Run “%(name)s” with other arguments") % {"name": entry.name},
            form=form,
            fieldset=Fieldset(form, title, fields=list(form.fields), classes=classes),  # type: ignore[arg-type]
            job=preview({}, entry)["job"],
            back=back,
        )

    def _pause_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        entry = self._permitted_object(request, object_id, self.has_pause_permission)
        back = self._keeping_filters(request, self._url(Entry, "change", entry.pk))
        form = PauseForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            self._pause(request, [entry], **form.cleaned_data)
            return HttpResponseRedirect(back)
        return self._pause_page(request, form, [entry], [], back)

    def _pause_page(
        self,
        request: HttpRequest,
        form: PauseForm,
        entries: list[Entry],
        selection: list[tuple[str, str]],
        back: str,
    ) -> HttpResponse:
        request.current_app = self.admin_site.name
        title = ngettext("Pause %(count)d entry", "Pause %(count)d entries", len(entries))
        return self._page(
            request,
            "entry/pause",
            title=title % {"count": len(entries)},
            form=form,
            entries=entries[:_NAMES_SHOWN],
            others=len(entries[_NAMES_SHOWN:]),
            selection=selection,
            back=back,
        )

    def _pause(self, request: HttpRequest, entries: list[Entry], reason: str, until: Any) -> None:
        """Pause the enabled entries. One that is chosen alone may be given a new reason and end."""
        is_reworded = len(entries) == 1 and bool(reason or until)
        chosen, entries = entries, [entry for entry in entries if entry.enabled or is_reworded]
        try:
            if is_reworded:
                entries[0].pause(reason=reason, until=until)
            else:
                keys = [entry.pk for entry in entries]
                Entry.objects.filter(pk__in=keys).pause(reason=reason, until=until)
        except PeriodicError as error:  # the end has just gone by
            self.message_user(request, str(error), messages.ERROR)
            return
        for entry in entries:
            self.log_change(request, entry, pause_note(reason, until))
        text = ngettext("Paused %(count)d entry.", "Paused %(count)d entries.", len(entries))
        self._report(request, text, len(entries))
        if left := len(chosen) - len(entries):
            text = ngettext(
                "%(count)d entry was paused already, and keeps its own reason and end.",
                "%(count)d entries were paused already, and keep their own reasons and ends.",
                left,
            )
            self.message_user(request, text % {"count": left}, messages.INFO)

    def _reset(self, request: HttpRequest, queryset: Any) -> None:
        entry = queryset.get()
        wanted = request.POST.getlist("field")
        if not (names := [name for name in overrides_of(entry) if name in wanted or not wanted]):
            self.message_user(request, gettext("There was nothing to reset."), messages.INFO)
            return
        name = entry.name
        try:
            with reporting_rename(self, request, entry.pk), transaction.atomic(primary()):
                entry.reset_to_code(names)
        except PeriodicError as error:
            self._report_refusal(request, name, error)
        except IntegrityError:
            self._report_refusal(
                request, name, gettext("Another entry has the name that code gives.")
            )
        else:
            labels = ", ".join(map(label_of, names))
            text = gettext("Reset to code: %(fields)s.") % {"fields": labels}
            self.log_change(request, entry, text)
            self.message_user(request, text, messages.SUCCESS)

    def _report(self, request: HttpRequest, text: str, count: int) -> None:
        level = messages.SUCCESS if count else messages.WARNING
        self.message_user(request, text % {"count": count}, level)
