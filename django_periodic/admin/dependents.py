"""Tells whoever deletes or renames an entry what that does to the entries that run after it."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils.translation import gettext as _

from django_periodic.models import Entry
from django_periodic.models.chains import dependents_of
from django_periodic.models.routing import primary

_NAMES_SHOWN = 20


def name_dependents(parents: Collection[str]) -> str:
    """Name the entries that run after any of these, and are not among them. It may be empty."""
    found = [each for each in dependents_of(parents) if each.name not in parents]
    families = Counter(each.family for each in found if each.family)
    text = _("%(count)s members of “%(name)s”")
    names = [text % {"count": f"{n:,}", "name": name} for name, n in families.items() if n > 1]
    names += sorted(f"“{each.name}”" for each in found if families[each.family or ""] < 2)
    if others := len(names[_NAMES_SHOWN:]):
        names[_NAMES_SHOWN:] = [_("and %(count)s more") % {"count": f"{others:,}"}]
    return ", ".join(names)


@contextmanager
def reporting_rename(
    page: "admin.ModelAdmin[Any]", request: HttpRequest, pk: Any
) -> Iterator[None]:
    """Wrap a save. If it renames the entry, a message says whose schedules were rewritten."""
    stored = Entry.objects.using(primary()).filter(pk=pk).values_list("name", flat=True)
    old = stored.first()
    yield
    if old and (new := stored.first()) and new != old and (names := name_dependents([new])):
        text = _("These now run after “%(new)s”, and their schedules say so: %(names)s.")
        page.message_user(request, text % {"new": new, "names": names}, messages.INFO)
