"""The page that halts everything, and the button that ends a halt."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from django_periodic import clock, halt, unhalt
from django_periodic.admin.base import PeriodicAdmin
from django_periodic.admin.forms import HaltForm
from django_periodic.errors import PeriodicError
from django_periodic.models import Entry, Halt, Node
from django_periodic.models.routing import primary
from django_periodic.models.stoppages import unused_queue_warning


class Halting(PeriodicAdmin):
    """The part of `EntryAdmin` that halts and unhalts."""

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._route("halt/", self._halt_view, "halt"),
            self._route("unhalt/", require_POST(self._unhalt_view), "unhalt"),
            *super()._own_urls(),
        ]

    def _halt_view(self, request: HttpRequest) -> HttpResponse:
        back = self._way_back(request)
        form = HaltForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                given = form.cleaned_data
                halt(given["reason"], given["until"], queue := given["queue"] or None)
            except PeriodicError as error:
                self.message_user(request, str(error), messages.ERROR)
            else:
                self.log_addition(request, Halt.objects.using(primary()).latest("id"), _("Halted."))
                for warning in filter(
                    None, [Node.objects.halt_warning(), unused_queue_warning(queue)]
                ):
                    self.message_user(request, warning, messages.WARNING)
                return HttpResponseRedirect(back)
        return self._page(request, "halt", title=_("Halt everything"), form=form, back=back)

    def _unhalt_view(self, request: HttpRequest) -> HttpResponse:
        back = self._way_back(request)
        halts, queue = Halt.objects.in_force(clock.now()), request.POST.get("queue") or None
        if queue and queue not in halts.values_list("queue", flat=True):
            self.message_user(request, _("There was no halt."))
            return HttpResponseRedirect(back)
        for each in halts.filter(queue=queue) if queue else halts:
            self.log_change(request, each, _("Ended the halt."))
        self.message_user(
            request, _("The halt has ended.") if unhalt(queue) else _("There was no halt.")
        )
        return HttpResponseRedirect(back)

    def _way_back(self, request: HttpRequest) -> str:
        """Check the permission, and return a page that this user may open afterwards."""
        if not self.has_halt_permission(request):
            raise PermissionDenied
        return self._url(Entry, "overview" if self._may_view(request, Entry) else "halt")
