"""The calendar admin, which shows a calendar's year and protects the entries that use it."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import display
from django_periodic.admin.base import PeriodicAdmin
from django_periodic.admin.calendar_year import year_view
from django_periodic.models import Calendar, Entry
from django_periodic.models.calendar import CALENDAR_FIELDS, calendar_from
from django_periodic.models.routing import primary
from django_periodic.schedules.calendar_syntax import MAX_DATES
from django_periodic.schedules.working_days import WorkingDays

_ENTRIES_SHOWN = 20


def _entries_using(name: Any) -> QuerySet[Entry]:
    return Entry.objects.using(primary()).filter(calendar=name)


def _days_of(calendar: Calendar) -> WorkingDays | str:
    return calendar_from({name: getattr(calendar, name) for name in CALENDAR_FIELDS})


def _count_of_entries(count: int) -> str:
    return ngettext("%(count)s entry", "%(count)s entries", count) % {"count": f"{count:,}"}


class CalendarForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        model = Calendar
        fields = CALENDAR_FIELDS
        widgets = {name: forms.Textarea({"rows": 6}) for name in ("days_off", "working_days")}
        help_texts = {
            "name": _("What an entry gives as its calendar."),
            "country": _("Whose public holidays are days off: a code such as DE, DE-BY or XNYS."),
            "weekend": _(
                "Such as “sat, sun”, “fri-sat” or “none”. Leave it empty for the country's "
                "weekend, or for Saturday and Sunday if there is no country."
            ),
            "days_off": _(
                "One date a line, with a reason if you like: “2027-12-24 Christmas Eve”. "
                "At most %(most)s."
            ),
            "working_days": _("Dates that are worked although they are a weekend or a holiday."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields: dict[str, Any] = self.fields
        for name in fields.keys() & {"days_off", "working_days"}:
            fields[name].strip = False  # an error counts the lines as they were typed
            fields[name].help_text = str(fields[name].help_text) % {"most": f"{MAX_DATES:,}"}

    def clean_name(self) -> str:
        old, new = self.instance.name, str(self.cleaned_data["name"])
        if self.instance.pk and new != old and (count := _entries_using(old).count()):
            text = ngettext(
                "%(count)d entry uses the name “%(name)s” and would break. Add a calendar with "
                "the new name, move the entry to it, and then delete this one.",
                "%(count)d entries use the name “%(name)s” and would break. Add a calendar with "
                "the new name, move the entries to it, and then delete this one.",
                count,
            )
            raise forms.ValidationError(text, params={"count": count, "name": old})
        return new


class CalendarAdmin(PeriodicAdmin):
    """The admin for calendars."""

    form = CalendarForm
    list_display = ("name", "entries", "days")
    search_fields = ("name", "country")
    ordering = ("name",)
    save_as = True

    def get_queryset(self, request: HttpRequest) -> QuerySet[Calendar]:
        using = _entries_using(OuterRef("name")).order_by().values("calendar")
        count = Subquery(using.annotate(count=Count("pk")).values("count"))
        calendars: QuerySet[Calendar] = super().get_queryset(request).annotate(entry_count=count)
        return calendars

    @admin.display(description=_("entries"))
    def entries(self, calendar: Any) -> str:
        return _count_of_entries(calendar.entry_count or 0)

    @admin.display(description=_("days off"))
    def days(self, calendar: Calendar) -> str:
        """Sum up the days off, or say why the calendar cannot be used."""
        if isinstance(days := _days_of(calendar), str):
            return display.aside(display.sentence(days), "bad")
        weekend = calendar.weekend or ("" if days.country else "sat, sun")
        count = len(days.days_off)
        parts = (
            days.country and gettext("holidays of %(code)s") % {"code": days.country},
            weekend and gettext("weekend: %(days)s") % {"days": weekend},
            count and ngettext("%(n)d listed day", "%(n)d listed days", count) % {"n": count},
        )
        return "; ".join(part for part in parts if part)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        # Read afresh: a refused form has left its values on the instance.
        key = context["adminform"].form.instance.pk
        if key and (calendar := self.get_queryset(request).filter(pk=key).first()):
            context |= {"subtitle": calendar.name, "used_by": self._used_by(request, calendar)}
            context["original"] = calendar
            if isinstance(days := _days_of(calendar), str):
                context["problem"] = display.sentence(days)
            else:
                context["year"] = year_view(days, request.GET.get("year", ""))
        return super().render_change_form(request, context, *args, **kwargs)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """List the entries that use these calendars as protected, so that Django deletes none."""
        deleted, counts, permissions, protected = super().get_deleted_objects(objs, request)
        in_use = [calendar for calendar in objs if calendar.entry_count]
        users = [
            format_html(gettext("“{}” is used by {}"), calendar.name, user)
            for calendar in in_use
            # Naming the entries takes a query for each calendar, so several get only a count.
            for user in (
                [self.entries(calendar)] if in_use[1:] else self._used_by(request, calendar)
            )
        ]
        return deleted, counts, permissions, [*protected, *users]

    def _used_by(self, request: HttpRequest, calendar: Any) -> list[str]:
        """Return links to the first entries that use it, and a count of those not shown."""
        if not (count := calendar.entry_count):
            return []
        shown = _ENTRIES_SHOWN if self._may_view(request, Entry) else 0
        entries = _entries_using(calendar.name).order_by("name").values_list("pk", "name")
        links: list[str] = [
            format_html('<a href="{}">{}</a>', self._url(Entry, "change", key), name)
            for key, name in entries[:shown]
        ]
        if (rest := count - len(links)) > 0:
            more = ngettext("%(count)d more entry", "%(count)d more entries", rest)
            links.append(more % {"count": rest} if links else _count_of_entries(rest))
        return links
