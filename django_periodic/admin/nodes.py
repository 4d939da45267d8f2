"""The list of scheduler processes."""

from typing import Any

from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_periodic.admin import display
from django_periodic.admin.base import PeriodicAdmin
from django_periodic.core.queues import describe_served
from django_periodic.models import Node
from django_periodic.models.node import names_in


class NodeAdmin(PeriodicAdmin):
    """The read-only admin for nodes."""

    list_display = ("__str__", "state", "started", "last_tick", "load", "concurrency", "served")
    fields = (
        "host",
        "pid",
        "state",
        "started",
        "last_tick",
        "load",
        "concurrency",
        "served",
        "known_jobs",
    )
    ordering = ("host", "pid")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Node | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Node | None = None) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Node]:
        is_alive = Exists(Node.objects.alive().filter(pk=OuterRef("pk")))
        nodes: QuerySet[Node] = super().get_queryset(request).annotate(is_alive=is_alive)
        return nodes

    @admin.display(description=_("state"))
    def state(self, node: Any) -> str:
        if not node.is_alive:
            return display.badge("lost", gettext("not ticking"))
        problem = node.problem and display.aside(node.problem, "bad")
        return display.lines(display.badge("active", gettext("alive")), problem)

    @admin.display(description=_("started"), ordering="started_at")
    def started(self, node: Node) -> str:
        return display.when(node.started_at)

    @admin.display(description=_("last completed tick"), ordering="last_tick_at")
    def last_tick(self, node: Node) -> str:
        return display.when(node.last_tick_at)

    @admin.display(description=_("queues"))
    def served(self, node: Node) -> str:
        return describe_served(node.queues) if isinstance(node.queues, dict) else gettext("all")

    @admin.display(description=_("jobs that it knows"))
    def known_jobs(self, node: Node) -> str:
        return "\n".join(sorted(names_in([node.jobs])))
