"""`{% periodic_banner %}`, which says on a page of the admin why nothing starts."""

from typing import Any

from django import template

from django_periodic.core.stoppages import StoppageKind
from django_periodic.models import Node
from django_periodic.models.stoppages import current_stoppages

register = template.Library()
_MOST_SHOWN = 5


@register.inclusion_tag("admin/django_periodic/includes/banner.html", takes_context=True)
def periodic_banner(context: template.RequestContext) -> dict[str, Any]:
    """Show the banner to those who may see any of our pages, and only once on a page."""
    request: Any = context.request
    is_shown = getattr(request, "_has_periodic_banner", False)
    if is_shown or not request.user.has_module_perms("django_periodic"):
        return {}
    request._has_periodic_banner = True
    stoppages = current_stoppages()
    halts = [stoppage for stoppage in stoppages if stoppage.kind == StoppageKind.HALT]
    queues = sorted({queue for halt in halts for queue in halt.queues})
    return {
        "lacks_scheduler": not Node.objects.alive().exists(),
        "stoppages": [str(stoppage) for stoppage in stoppages[:_MOST_SHOWN]],
        "stops_everything": any(not stoppage.queues for stoppage in stoppages),
        "halted_queues": queues[:_MOST_SHOWN] if len(halts) > 1 else [],
        "may_unhalt": halts and request.user.has_perm("django_periodic.halt_scheduler"),
    }
