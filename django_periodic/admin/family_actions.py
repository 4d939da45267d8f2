"""The actions on all the members of a family. None reads the members one by one."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views.decorators.http import require_POST

from django_periodic.admin.entry_actions import EntryActions, pause_note
from django_periodic.admin.forms import PauseForm
from django_periodic.core.payloads import storable_text
from django_periodic.errors import PeriodicError
from django_periodic.models import Family
from django_periodic.models.members import all_families
from django_periodic.store.database.repeats import repeat_failures

_REASONS_OFFERED = 10


class FamilyActions(EntryActions):
    """The part of `EntryAdmin` that pauses and resumes a family, and runs its failures again."""

    def has_repeat_permission(self, request: HttpRequest) -> bool:
        return self._has_permission(request, "repeat_run")

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._route("family/pause/", self._pause_family, "pause_family"),
            self._route("family/resume/", require_POST(self._resume_family), "resume_family"),
            self._route("family/repeat/", require_POST(self._repeat_family), "repeat_family"),
            *super()._own_urls(),
        ]

    def _family_buttons(self, request: HttpRequest, family: Family) -> dict[str, Any]:
        """Return the template context for the buttons above a family's members."""
        paused = self._members(request, family).filter(enabled=False).exclude(pause_reason="")
        reasons = paused.values_list("pause_reason").annotate(number=Count("id"))
        return {
            "may_pause": self.has_pause_permission(request),
            "may_repeat": self.has_repeat_permission(request),
            "reasons": reasons.order_by("-number", "pause_reason")[:_REASONS_OFFERED],
        }

    def _pause_family(self, request: HttpRequest) -> HttpResponse:
        family = self._chosen_family(request, self.has_pause_permission)
        form = PauseForm(request.POST if request.method == "POST" else None)
        if not form.is_valid():
            title = _("Pause the family “%(name)s”") % {"name": family.name}
            back = self._family_url(family.name)
            return self._page(
                request, "entry/pause", title=title, form=form, family=family, back=back
            )
        try:
            count = self._members(request, family).pause(**form.cleaned_data)
        except PeriodicError as error:  # the end has just gone by
            self.message_user(request, str(error), messages.ERROR)
            return HttpResponseRedirect(self._family_url(family.name))
        text = ngettext("Paused %(count)s member.", "Paused %(count)s members.", count)
        return self._conclude(request, family, text, count, pause_note(**form.cleaned_data))

    def _resume_family(self, request: HttpRequest) -> HttpResponse:
        family = self._chosen_family(request, self.has_pause_permission)
        members = self._members(request, family)
        if reason := request.POST.get("reason"):
            members = members.filter(pause_reason=storable_text(reason))
        count = members.resume()
        text = ngettext("Resumed %(count)s member.", "Resumed %(count)s members.", count)
        return self._conclude(request, family, text, count)

    def _repeat_family(self, request: HttpRequest) -> HttpResponse:
        family = self._chosen_family(request, self.has_repeat_permission)
        # A second click waits here, and then finds the runs of the first.
        all_families().filter(pk=family.pk).select_for_update().first()
        members = self._members(request, family)
        failing, count = members.failing().count(), repeat_failures(members)
        text = ngettext("Queued %(count)s run again.", "Queued %(count)s runs again.", count)
        response = self._conclude(request, family, text, count)
        if (left := failing - count) > 0:
            text = ngettext(
                "%(count)s failing member was left out: it has a run to come, or none to repeat.",
                "%(count)s failing members were left out: they have runs to come, or none to "
                "repeat.",
                left,
            )
            self.message_user(request, text % {"count": f"{left:,}"}, messages.INFO)
        return response

    def _chosen_family(self, request: HttpRequest, is_allowed: Callable[..., bool]) -> Family:
        if not is_allowed(request):
            raise PermissionDenied
        name = storable_text(request.GET.get("family", ""))
        if (family := all_families().filter(name=name).first()) is None:
            raise Http404
        return family

    def _members(self, request: HttpRequest, family: Family) -> Any:
        return self.get_queryset(request).filter(family=family.name, retired=False).order_by()

    def _conclude(
        self, request: HttpRequest, family: Family, text: str, count: int, note: str = ""
    ) -> HttpResponse:
        """Report and log what was done, once for the family, and go back to its members."""
        text %= {"count": f"{count:,}"}
        if count:
            self.log_change(request, family, f"{text} {note}".strip())
        self.message_user(request, text, messages.SUCCESS if count else messages.WARNING)
        return HttpResponseRedirect(self._family_url(family.name))
