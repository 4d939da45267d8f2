"""Acts once on a form that is sent twice, as by a double click.

Django masks the CSRF token anew for each page, so two requests are alike only if they come from
the same page with the same inputs. No form needs a token of our own.
"""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils.html import conditional_escape
from django.utils.safestring import mark_safe

from django_periodic import clock
from django_periodic.engine.planning import stable_number
from django_periodic.models import Submission
from django_periodic.models.routing import primary, write_transaction

REMEMBERED_FOR = timedelta(minutes=1)


def answer_once(request: HttpRequest, view: Callable[[], HttpResponse]) -> HttpResponse:
    """Call the view of a POST in a transaction, or repeat the answer that it has just given."""
    if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
        with write_transaction():  # it is from a script, which may well mean it twice
            return view()
    known, now = Submission.objects.using(primary()), clock.now()
    key = stable_number(json.dumps([request.get_full_path(), list(request.POST.lists())]))
    is_recent = Q(sent_at__range=(now - REMEMBERED_FOR, now + REMEMBERED_FOR))
    # Both come before the transaction. Inside it, their locks could deadlock on MySQL.
    known.filter(pk__in=list(known.exclude(is_recent).values_list("pk", flat=True)[:100])).delete()
    known.bulk_create([Submission(pk=key, sent_at=now)], ignore_conflicts=True)
    with write_transaction():
        own = known.filter(pk=key)
        locked = own.select_for_update()  # waits for a request that is still at work
        if answer := locked.filter(is_recent).values_list("answer", flat=True).first():
            return _repeat(request, **answer)
        earlier = len(_queued_messages(request))
        response = view()
        if isinstance(response, HttpResponseRedirect):  # any other answer asks or refuses
            said = [[m.level, conditional_escape(m.message)] for m in _queued_messages(request)]
            own.update(sent_at=clock.now(), answer={"url": response.url, "said": said[earlier:]})
        return response


def _queued_messages(request: Any) -> list[Any]:
    return list(getattr(getattr(request, "_messages", None), "_queued_messages", ()))


def _repeat(request: HttpRequest, url: str, said: list[Any]) -> HttpResponse:
    """A browser shows only the second answer, and may never have had the first one's cookie."""
    storage: Any = messages.get_messages(request)
    waiting = [conditional_escape(each.message) for each in storage]
    storage.used = False
    for level, text in said:
        if text not in waiting:
            messages.add_message(request, level, mark_safe(text))
    return HttpResponseRedirect(url)
