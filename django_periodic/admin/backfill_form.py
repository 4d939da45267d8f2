"""The form that asks which range of an entry's past to backfill."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.admin import display
from django_periodic.admin.entry_fields import zone_named
from django_periodic.admin.fields import InstantTextField
from django_periodic.core.validation import InvalidFieldsError
from django_periodic.errors import PeriodicError
from django_periodic.explaining.occurrences import Results
from django_periodic.explaining.ranges import results_between
from django_periodic.models import Entry

#: The most occurrences in a range, because their runs are stored within one request.
MOST_IN_RANGE = 10_000


def range_query(first: datetime, last: datetime, zone: ZoneInfo) -> str:
    """Return the query string that opens the form on a range with both of these times in it."""
    text_of = InstantTextField(zone=zone).text_of
    end = text_of(last)
    if last.microsecond:  # which the field would not show
        end = display.in_zone(last, zone).isoformat(" ")
    return urlencode({"start": text_of(first), "end": end})


class BackfillForm(forms.Form):
    """Reads a range in the entry's zone. Once it is valid, `results` are those of the range."""

    def __init__(self, entry: Entry, data: Any) -> None:
        super().__init__(data)
        self.entry, self.zone = entry, zone_named(entry.timezone)
        self.results: Results = {}
        self.fields["start"] = InstantTextField(zone=self.zone, label=_("From"))
        self.fields["end"] = InstantTextField(zone=self.zone, is_end=True, label=_("To"))
        self.fields["start"].required = True
        self.fields["start"].widget.attrs["placeholder"] = "2027-01-31 09:00"
        self.fields["end"].widget.attrs["placeholder"] = _("now")

    def clean(self) -> None:
        if self.errors:
            return
        now, start = clock.now(), self.cleaned_data["start"]
        if start is None:
            self.add_error("start", self.fields["start"].error_messages["required"])
        elif start > now:
            text = _("That is in the future: it is now %(time)s.")
            self.add_error("start", text % {"time": display.time_text(now, self.zone)})
        elif (end := min(self.cleaned_data["end"] or now, now)) < start:
            self.add_error("end", _("That is before the start."))
        else:
            self.cleaned_data["end"] = end
            self._read_results(start, end)

    def _read_results(self, start: datetime, end: datetime) -> None:
        try:
            self.results = results_between(self.entry, start, end, MOST_IN_RANGE)
        except InvalidFieldsError as error:
            more = _("The command “periodic backfill” takes ten times as many.")
            self.add_error(None, f"{error.problems['end']} {more}")
        except PeriodicError as error:
            self.add_error(None, str(error))
