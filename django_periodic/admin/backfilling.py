"""The pages that show what a backfill would run, and queue it once that is confirmed."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.admin.backfill_form import BackfillForm
from django_periodic.admin.entry_actions import EntryActions
from django_periodic.admin.entry_fields import zone_named
from django_periodic.admin.fields import InstantTextField
from django_periodic.admin.missed import missed_rows, span_text
from django_periodic.admin.occurrence_calendar import tallies
from django_periodic.core.payloads import storable_text
from django_periodic.errors import PeriodicError
from django_periodic.explaining.missed import find_missed
from django_periodic.explaining.occurrences import DID_NOT_SUCCEED, History, Result
from django_periodic.explaining.ranges import wait_for_other_backfills
from django_periodic.models import Entry, Run
from django_periodic.models.backfill import backfill

#: The most entries on the page of what was missed, which one request backfills.
MOST_ENTRIES = 500
_TIMES_SHOWN = 50
#: Without a range, the page opens on this many occurrences at most, from this long ago at most.
_PROPOSED_COUNT, _PROPOSED_SPAN = 1000, timedelta(days=7)


class Backfilling(EntryActions):
    """The part of `EntryAdmin` that backfills a range of one entry, or what many have missed."""

    def _own_urls(self) -> list[URLPattern]:
        return [
            self._route("missed/", self._missed_view, "missed"),
            self._route("<path:object_id>/backfill/", self._backfill_view, "backfill"),
            *super()._own_urls(),
        ]

    def _backfill_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        entry = self._permitted_object(request, object_id, self.has_run_permission)
        back = self._keeping_filters(request, self._url(Entry, "change", entry.pk))
        if request.method == "POST":
            wait_for_other_backfills()
            if (form := BackfillForm(entry, request.POST)).is_valid():
                chosen = set(request.POST.getlist("result")) - {Result.PENDING}
                times = [at for at, result in form.results.items() if result in chosen]
                self._backfill_each(request, [(entry, times)])
                return HttpResponseRedirect(back)
        else:
            form = BackfillForm(entry, request.GET if "start" in request.GET else _proposal(entry))
        title = _("Backfill “%(name)s”") % {"name": entry.name}
        context = _confirmation(form) if form.is_valid() else {}
        context["list_filters"] = request.GET.get("_changelist_filters")
        return self._page(request, "entry/backfill", title=title, form=form, back=back, **context)

    def _missed_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        entries, may_run = self.get_queryset(request), self.has_run_permission(request)
        family = storable_text(request.GET.get("family", ""))
        entries = entries.filter(family=family or None)
        if request.method != "POST":
            found, has_more = find_missed(entries, MOST_ENTRIES)
            title = _("What the family “%(name)s” has missed") % {"name": family}
            return self._page(
                request,
                "entry/missed",
                title=title if family else _("What was missed"),
                rows=missed_rows(found),
                has_more=has_more,
                may_run=may_run,
                count=sum(len(each.occurrences) for each in found),
                keys=",".join(str(each.entry.pk) for each in found),
            )
        if not may_run:
            raise PermissionDenied
        wait_for_other_backfills()
        seen = request.POST.get("entries", "").split(",")[:MOST_ENTRIES]
        keys = [int(key) for key in seen if key.isdecimal() and len(key) < 19]
        found, _has_more = find_missed(entries.filter(pk__in=keys), MOST_ENTRIES)
        allowed = (each for each in found if self.has_run_permission(request, each.entry))
        self._backfill_each(request, [(each.entry, each.occurrences) for each in allowed])
        return HttpResponseRedirect(request.get_full_path())

    def _backfill_each(
        self, request: HttpRequest, wanted: Iterable[tuple[Entry, Sequence[datetime]]]
    ) -> None:
        """Store the runs, record them in each entry's history, and say what was done."""
        queued, refused = {}, []
        for entry, times in wanted:
            try:
                queued[entry] = sum(map(len, backfill(entry, times)))
            except PeriodicError as error:
                refused.append((entry, error))
            else:
                if times:
                    self.log_change(request, entry, _history_note(entry, times))
        for entry, cause in refused[:5]:
            self._report_refusal(request, entry, cause)
        if count := sum(queued.values()):
            text = ngettext("Queued %(count)s run.", "Queued %(count)s runs.", count)
            text %= {"count": f"{count:,}"}
            if len(queued) == 1 and self._may_view(request, Run):
                url = f"{self._url(Run, 'changelist')}?entry={next(iter(queued)).pk}"
                text = format_html('{} <a href="{}">{}</a>', text, url, _("Follow the runs"))
            self.message_user(request, text, messages.SUCCESS)
        elif not refused:
            text = _("Nothing was queued: nothing was chosen, or it has been backfilled meanwhile.")
            self.message_user(request, text, messages.WARNING)


def _proposal(entry: Entry) -> dict[str, str]:
    """Return a range of the last week that is within the limit, and has the last occurrence."""
    now, history, zone = clock.now(), History.of(entry), zone_named(entry.timezone)
    recent = history.occurrences(now - _PROPOSED_SPAN, now, _PROPOSED_COUNT)
    own = (at for at, result in recent.items() if result != Result.BEFORE_ENTRY)
    first = min(own, default=None) or history.last_occurrence() or now
    return {"start": InstantTextField(zone=zone).text_of(first)}


def _confirmation(form: BackfillForm) -> dict[str, Any]:
    """Return the template context that shows what became of the occurrences in the range."""
    results, zone = form.results, form.zone
    wanted = [(at, result) for at, result in results.items() if result in DID_NOT_SUCCEED]
    unknown = [at for at, result in results.items() if result == Result.UNKNOWN]
    return {
        "span": span_text(list(results), zone) if results else "",
        # Exact, so that no occurrence that falls due after this page was shown is backfilled.
        "range": [
            (name, display.in_zone(form.cleaned_data[name], zone).isoformat(" "))
            for name in ("start", "end")
        ],
        "total": len(results),
        "choices": [(t, t.result in DID_NOT_SUCCEED) for t in tallies(results.values())],
        "count": len(wanted),
        "times": [
            (display.time_text(at, zone), at.isoformat(), result)
            for at, result in wanted[:_TIMES_SHOWN]
        ],
        "others": len(wanted[_TIMES_SHOWN:]),
        "unknown": span_text(unknown, zone) if unknown else "",
    }


def _history_note(entry: Entry, times: Sequence[datetime]) -> str:
    text = ngettext(
        "Backfilled %(count)s occurrence: %(span)s.",
        "Backfilled %(count)s occurrences: %(span)s.",
        len(times),
    )
    return text % {"count": f"{len(times):,}", "span": span_text(times, zone_named(entry.timezone))}
