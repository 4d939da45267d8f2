"""The admin pages. They register on Django's default site; `register` adds them to another."""

from django.contrib import admin

from django_periodic.admin.calendars import CalendarAdmin
from django_periodic.admin.entries import EntryAdmin
from django_periodic.admin.nodes import NodeAdmin
from django_periodic.admin.runs import RunAdmin
from django_periodic.models import Calendar, Entry, Node, Run

__all__ = ["CalendarAdmin", "EntryAdmin", "NodeAdmin", "RunAdmin", "register"]


def register(site: admin.AdminSite) -> None:
    """Add the pages to a site. A model that the site already has keeps its own admin."""
    admins = {Entry: EntryAdmin, Run: RunAdmin, Node: NodeAdmin, Calendar: CalendarAdmin}
    for model, model_admin in admins.items():
        if not site.is_registered(model):
            site.register(model, model_admin)


register(admin.site)
