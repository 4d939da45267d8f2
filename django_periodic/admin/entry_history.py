"""Adds the ends of timed pauses to an entry's history, beside the actions of users."""

from datetime import datetime
from operator import attrgetter
from typing import Any

from django.conf import settings
from django.contrib.admin.views.main import PAGE_VAR
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from django_periodic.admin.base import PeriodicAdmin
from django_periodic.explaining.past import ends_of_pauses


class _PauseEnd:
    """What Django's template reads of a `LogEntry`. A real one would need a user."""

    def __init__(self, at: datetime) -> None:
        self.action_time = at if settings.USE_TZ else timezone.make_naive(at)
        self.user = {"get_username": _("the scheduler")}

    def get_change_message(self) -> str:
        return _("Resumed at the end of its pause.")


class EntryHistory(PeriodicAdmin):
    """The part of `EntryAdmin` that serves an entry's history."""

    def history_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().history_view(request, *args, **kwargs)
        context = getattr(response, "context_data", None)
        if context and (ends := ends_of_pauses(context["object"].pk)):
            logged = context["action_list"].paginator
            lines = [*logged.object_list, *map(_PauseEnd, ends)]
            paginator = Paginator(sorted(lines, key=attrgetter("action_time")), logged.per_page)
            context["action_list"] = page = paginator.get_page(request.GET.get(PAGE_VAR))
            context["page_range"] = paginator.get_elided_page_range(page.number)
            context["pagination_required"] = paginator.num_pages > 1
        return response
