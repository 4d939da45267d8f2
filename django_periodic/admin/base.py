"""The base classes that the entry, run, node and calendar admins share."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from django_periodic.admin.paging import CappedPaginator
from django_periodic.admin.submissions import answer_once
from django_periodic.core.actors import acting_as
from django_periodic.models import Calendar, Entry, Run
from django_periodic.models.routing import primary

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

#: The most rows that an action takes, because each row is logged in the same request.
MOST_ACTED_ON = 1000

Action = Callable[[HttpRequest, QuerySet[Any]], HttpResponse | None]


class PeriodicChangeList(ChangeList):
    """A change list that reuses the paginator's capped count and rows."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.is_popup:
            self.title = capfirst(str(self.opts.verbose_name_plural))

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.page_num = min(self.page_num, self.paginator.num_pages)
        if not (self.query or self.get_filters_params()):
            self.full_result_count = self.result_count  # or the search box offers to "show all"
        if not self.multi_page:
            self.result_list = self.paginator.rows


class PeriodicAdmin(_ModelAdmin):
    """The base admin. It reads from the primary database and runs each POST in a transaction."""

    paginator = CappedPaginator
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # A replica may not have the run that was just queued, nor the edit that was just saved.
        return super().get_queryset(request).using(primary())

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return PeriodicChangeList

    def get_urls(self) -> list[URLPattern]:
        urls = [*self._own_urls(), *super().get_urls()]
        for url in urls:
            # Each view opens its own transaction, which must not begin with the session's read.
            transaction.non_atomic_requests(primary())(url.callback)
        return urls

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if len(chosen := request.POST.getlist(ACTION_CHECKBOX_NAME)) == 1:
            data: Any = request.POST.copy()  # a confirmation sends all the keys in one input
            data.setlist(ACTION_CHECKBOX_NAME, chosen[0].split(",")[:MOST_ACTED_ON])
            request.POST = data
        return self._serve(super().changelist_view, request, *args, **kwargs)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._serve(super().changeform_view, request, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._serve(super().delete_view, request, *args, **kwargs)

    def history_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._serve(super().history_view, request, *args, **kwargs)

    def response_action(
        self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any
    ) -> Any:
        is_across = request.POST.get("select_across", "0").lower() not in ("", "0", "false")
        if is_across and queryset.order_by()[MOST_ACTED_ON:].exists():
            text = _("An action takes at most %(most)s rows, so nothing was done. Narrow the list.")
            self.message_user(request, text % {"most": f"{MOST_ACTED_ON:,}"}, messages.ERROR)
            return HttpResponseRedirect(request.get_full_path())
        return super().response_action(request, queryset, *args, **kwargs)

    def has_halt_permission(self, request: HttpRequest) -> bool:
        return self._has_permission(request, "halt_scheduler")

    def _own_urls(self) -> list[URLPattern]:
        """Return the URLs that a subclass adds to Django's standard ones."""
        return []

    def _route(self, route: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        def serve(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            request.current_app = self.admin_site.name
            return self._serve(view, request, **kwargs)

        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        return path(route, self.admin_site.admin_view(serve), name=name)

    def _button(self, name: str, action: Action, is_allowed: Callable[..., bool]) -> URLPattern:
        """Return the URL pattern that an object's page posts to, to apply an action to it."""

        @require_POST
        def view(request: HttpRequest, object_id: str) -> HttpResponse:
            target = self._permitted_object(request, object_id, is_allowed)
            response = action(request, self.get_queryset(request).filter(pk=target.pk))
            back = self._keeping_filters(request, self._url(self.model, "change", target.pk))
            return response or HttpResponseRedirect(back)

        return self._route(f"<path:object_id>/{name}/", view, name)

    def _permitted_object(
        self, request: HttpRequest, object_id: str, is_allowed: Callable[..., bool]
    ) -> Any:
        target = self.get_object(request, object_id)
        if not is_allowed(request, target):
            raise PermissionDenied
        if target is None:
            raise Http404
        return target

    def _serve(
        self, view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """Call a view, in a transaction for a POST, and add the context that all pages need."""
        call = partial(view, request, *args, **kwargs)
        with acting_as(request.user.get_username()):
            response = answer_once(request, call) if request.method == "POST" else call()
        if isinstance(response, TemplateResponse) and response.context_data is not None:
            response.context_data["filters"] = self._keeping_filters(request, "")
            response.context_data["periodic"] = {
                "may_halt": self.has_halt_permission(request),
                "may_view_entries": self._may_view(request, Entry),
                "may_view_runs": self._may_view(request, Run),
                "may_view_calendars": self._may_view(request, Calendar),
            }
        return response

    def _page(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        context = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/django_periodic/{template}.html", context)

    def _may_view(self, request: HttpRequest, model: type[Model]) -> bool:
        site = self.admin_site
        return site.is_registered(model) and site.get_model_admin(model).has_view_permission(
            request
        )

    def _has_permission(self, request: HttpRequest, permission: str) -> bool:
        user: Any = request.user
        return bool(user.has_perm(f"{self.opts.app_label}.{permission}"))

    def _url(self, model: type[Model], name: str, *args: object) -> str:
        view = f"admin:{model._meta.app_label}_{model._meta.model_name}_{name}"
        return reverse(view, args=args, current_app=self.admin_site.name)

    def _keeping_filters(self, request: HttpRequest, url: str) -> str:
        """Add the list's filters and page to a URL, so that saving leads back to the same list."""
        return f"{url}?{filters}" if (filters := self.get_preserved_filters(request)) else url

    def _family_url(self, name: str) -> str:
        return f"{self._url(Entry, 'changelist')}?{urlencode({'family': name})}"

    def _announce_queued(self, request: HttpRequest, runs: list[Run]) -> None:
        if not runs:
            return
        if len(runs) == 1:
            text = _("A run of “%(name)s” is queued.") % {"name": runs[0].entry_name or runs[0].job}
        else:
            text = _("%(count)d runs are queued.") % {"count": len(runs)}
        if self._may_view(request, Run):
            if len(runs) == 1:
                url, label = self._url(Run, "change", runs[0].pk), _("Follow the run")
            else:
                first, last = runs[0].pk, runs[-1].pk
                url = f"{self._url(Run, 'changelist')}?id__gte={first}&id__lte={last}"
                label = _("Follow the runs")
            text = format_html('{} <a href="{}">{}</a>', text, url, label)
        self.message_user(request, text, messages.SUCCESS)

    def _report_refusal(self, request: HttpRequest, target: object, error: object) -> None:
        text = _("Nothing was done for “%(name)s”: %(error)s") % {"name": target, "error": error}
        self.message_user(request, text, messages.ERROR)
