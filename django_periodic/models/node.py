from collections.abc import Iterable
from typing import Any, ClassVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_periodic import clock
from django_periodic.core.payloads import storable_text
from django_periodic.core.queues import ALL_QUEUES, QueueSet, unserved
from django_periodic.core.wording import show
from django_periodic.models.columns import InstantField, JSONField, UtcNow
from django_periodic.models.routing import primary


class NodeQuerySet(models.QuerySet["Node"]):
    def alive(self) -> "NodeQuerySet":
        """Return the nodes whose loop has lately completed a tick, by the database's clock."""
        now = clock.current().shared_now(UtcNow)  # type: ignore[arg-type]
        return self.using(primary()).filter(alive_until__gt=now)

    def halt_warning(self) -> str:
        """Private: name the live nodes of the first release, which know nothing of halts."""
        names = ", ".join(str(node) for node in self.alive() if not node.backends)
        return names and f"These nodes run an older release, and ignore halts: {names}."


class Node(models.Model):
    """One scheduler process. It removes its row when it stops; others do if it dies."""

    id = models.BigIntegerField(primary_key=True)
    host = models.CharField(_("host"), max_length=255)
    pid = models.PositiveIntegerField(_("process id"))
    started_at = InstantField(_("started"))
    last_tick_at = InstantField(_("last completed tick"))
    load = models.PositiveIntegerField(_("runs under way"), default=0)
    concurrency = models.PositiveIntegerField(_("concurrency"), default=0)
    #: The queues that it serves, each with its cap or None. It is None if the node serves them all.
    queues = JSONField(_("queues"), null=True, blank=True)
    #: Such as a broker that does not answer, or a skewed clock.
    problem = models.TextField(_("problem"), blank=True)

    alive_until = InstantField()
    #: The jobs and backends that it knows. Other nodes leave to it what only it knows.
    jobs = JSONField(default=list)
    backends = JSONField(default=list, db_default=[])
    deployment = models.BigIntegerField(default=0)

    objects: ClassVar = NodeQuerySet.as_manager()

    class Meta:
        verbose_name = _("node")
        verbose_name_plural = _("nodes")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"


def names_in(lists: Iterable[Any]) -> set[str]:
    """Return the names in values of `Node.jobs` or `Node.backends`, passing over anything else."""
    names = (name for names in lists if isinstance(names, list) for name in names)
    return {storable_text(name) for name in names if isinstance(name, str)}


def queues_in(values: Iterable[Any]) -> QueueSet:
    """Return the queues that any of these values of `Node.queues` serves."""
    served = [list(value) if isinstance(value, dict) else None for value in values]
    return ALL_QUEUES if None in served else QueueSet.of(names_in(served))


class Coverage:
    """Private: the jobs and queues of the live nodes. With no node alive it finds no fault."""

    def __init__(self, nodes: Iterable[tuple[Any, Any]]) -> None:
        self._nodes = [(names_in([jobs]), queues_in([queues])) for jobs, queues in nodes]

    @classmethod
    def read(cls, *more: tuple[Any, Any]) -> "Coverage":
        """Ask the live nodes. `more` are the jobs and queues of others that are to count."""
        return cls([*Node.objects.alive().values_list("jobs", "queues"), *more])

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def lacks_job(self, job: str) -> bool:
        return bool(self._nodes) and not any(job in jobs for jobs, _ in self._nodes)

    def queue_problem(self, job: str, queue: str) -> str:
        """Say why the queue keeps every node from starting this job, if it does."""
        serving = [jobs for jobs, queues in self._nodes if queues.has(queue)]
        if not self._nodes or any(job in jobs for jobs in serving):
            return ""
        if not serving:
            return unserved(queue)
        text = f"No live node both knows the job and serves the queue {show(queue)}."
        return "" if self.lacks_job(job) else text


class Deployment(models.Model):
    """Private: one set of declarations that some node has carried. The key is its digest."""

    id = models.BigIntegerField(primary_key=True)
    #: Counts up, so that the order of first sightings survives a change of the clock.
    rank = models.BigIntegerField()
    last_seen_at = InstantField()
    is_applied = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"deployment {self.rank}"
