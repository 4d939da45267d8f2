"""The filters of the entry and run lists.

No filter scans a table to find its choices, and each starts from an index if it can.
"""

from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.core.payloads import storable_text
from django_periodic.core.statuses import CUT_OFF, FAILURES, Status, Trigger
from django_periodic.models import Entry
from django_periodic.models.cut_off import is_cut_off
from django_periodic.models.members import families_among
from django_periodic.models.routing import primary
from django_periodic.models.run import RAN_AT
from django_periodic.models.states import State, in_state
from django_periodic.store.database.quarters import QUARTER, start_of


class _Filter(admin.SimpleListFilter):
    """A filter with the fixed choices in `labels`. It rejects any other value."""

    labels: dict[str, Any]

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(value, capfirst(label)) for value, label in self.labels.items()]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (value := self.value()) is None:
            return queryset
        if value not in self.labels:
            raise IncorrectLookupParameters(value)
        return self.narrow(queryset, value)

    def narrow(self, queryset: Any, value: str) -> Any:
        return queryset.filter(**{str(self.parameter_name): value})


class StateFilter(_Filter):
    title = _("state")
    parameter_name = "state"
    labels = dict(reversed(State.choices))

    def narrow(self, queryset: Any, value: str) -> Any:
        return in_state(queryset, State(value))


class OutcomeFilter(_Filter):
    title = _("outcome")
    parameter_name = "outcome"
    labels = {"failing": _("failing"), "succeeded": _("last run succeeded"), "none": _("never run")}

    def narrow(self, queryset: Any, value: str) -> Any:
        if value == "failing":
            return queryset.failing()
        return queryset.filter(last_status="" if value == "none" else value)


class OriginFilter(_Filter):
    title = _("origin")
    parameter_name = "origin"
    labels = {"code": _("declared in code"), "database": _("made here")}

    def narrow(self, queryset: Any, value: str) -> Any:
        is_made_here = Q(declared_name=None, family=None)
        return queryset.filter(~is_made_here if value == "code" else is_made_here)


class FamilyFilter(_Filter):
    """A filter for the members of one family. It appears only if there is a family."""

    title = _("family")
    parameter_name = "family"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        names = families_among(model_admin.get_queryset(request)).values_list("name", flat=True)
        self.labels = {name: name for name in names}
        if (value := self.value()) is not None and value not in self.labels:
            raise IncorrectLookupParameters(value)
        return list(self.labels.items())


class RunFamilyFilter(_Filter):
    """A filter for one family's runs. It appears only after a link has chosen a family."""

    title = _("family")
    parameter_name = "family"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.labels = {name: name} if (name := self.value()) else {}
        return list(self.labels.items())

    def narrow(self, queryset: Any, value: str) -> Any:
        return queryset.filter(entry__family=storable_text(value))


class QuarterFilter(_Filter):
    """A filter for the runs of one mark of the timeline. It appears only after such a link."""

    title = _("time started")
    parameter_name = "quarter"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.labels = {}
        if (value := self.value()) is not None:
            if not value.isdecimal() or len(value) > 8:
                raise IncorrectLookupParameters(value)
            time = display.time_text(start_of(int(value)))
            self.labels[value] = _("15 minutes from %(time)s") % {"time": time}
        return list(self.labels.items())

    def narrow(self, queryset: Any, value: str) -> Any:
        start = start_of(int(value))
        return queryset.alias(at=RAN_AT).filter(at__gte=start, at__lt=start + QUARTER)


class StatusFilter(_Filter):
    title = _("status")
    parameter_name = "status"
    labels = {"failure": _("any failure"), **display.STATUS_LABELS}

    def narrow(self, queryset: Any, value: str) -> Any:
        conditions = {
            "failure": Q(status__in=FAILURES) | is_cut_off(),
            CUT_OFF: is_cut_off(),
            Status.RUNNING: Q(status=Status.RUNNING) & ~is_cut_off(),
        }
        return queryset.filter(conditions.get(value, Q(status=value)))


class TriggerFilter(_Filter):
    title = _("trigger")
    parameter_name = "trigger"
    labels = dict(Trigger.choices)


class FinishedFilter(_Filter):
    title = _("time finished")
    parameter_name = "hours"
    labels = {"1": _("past hour"), "24": _("past 24 hours"), "168": _("past 7 days")}

    def narrow(self, queryset: Any, value: str) -> Any:
        return queryset.filter(finished_at__gte=clock.now() - timedelta(hours=int(value)))


class EntryFilter(_Filter):
    """A filter for one entry's runs. It appears only after a link has chosen an entry."""

    title = _("entry")
    parameter_name = "entry"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.labels = {}
        if (value := self.value()) is not None:
            if not value.isdecimal() or len(value) > 18:
                raise IncorrectLookupParameters(value)
            names = Entry.objects.using(primary()).filter(pk=value).values_list("name")
            self.labels[value] = next((name for (name,) in names), f"#{value}")
        return list(self.labels.items())
