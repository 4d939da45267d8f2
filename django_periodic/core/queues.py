"""The names of queues, and which of them a node serves."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from django_periodic.core.wording import show

DEFAULT_QUEUE = "default"
MAX_QUEUE_LENGTH = 100
_CAP = re.compile(r"(.*):(-?\d*)", re.DOTALL)


def parse_queue(value: Any) -> str:
    """Return a queue's name. It must be one that `runbeat -Q` can be given."""
    is_text = isinstance(value, str) and value.isprintable() and value == value.strip()
    if not is_text or not 0 < len(value) <= MAX_QUEUE_LENGTH:
        raise ValueError(
            f'{show(value)} is not the name of a queue, such as "heavy", of up to '
            f"{MAX_QUEUE_LENGTH} characters."
        )
    if "," in value or _CAP.fullmatch(value):
        raise ValueError(f"{show(value)} must name one queue, with no comma and no :N at its end.")
    return str(value)


def parse_served(value: Any) -> dict[str, int | None]:
    """Read "default,heavy:2", or a list of such names. Return each queue's cap, if it has one."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names:
        raise ValueError('it must be a list such as ["default", "heavy:2"]')
    served: dict[str, int | None] = {}
    for name in names:
        name, cap = name.strip() if isinstance(name, str) else name, None
        if isinstance(name, str) and (capped := _CAP.fullmatch(name)):
            if not capped[2].isdecimal() or not (cap := int(capped[2])):
                raise ValueError(f"the number of slots in {show(name)} must be 1 or more")
            name = capped[1]
        if parse_queue(name) in served:
            raise ValueError(f"the queue {show(name)} is listed twice")
        served[name] = cap
    return served


def describe_served(served: Mapping[str, int | None] | None) -> str:
    if served is None:
        return "all"
    return ", ".join(f"{name}:{cap}" if cap else name for name, cap in served.items())


class QueueSet(NamedTuple):
    """Some queues, or all but some. By default it holds every queue."""

    names: frozenset[str] = frozenset()
    is_all_but: bool = True

    @classmethod
    def of(cls, names: Any) -> "QueueSet":
        """Return these queues, or all of them for None."""
        return cls() if names is None else cls(frozenset(names), is_all_but=False)

    def has(self, queue: str) -> bool:
        return (queue in self.names) != self.is_all_but

    def without(self, names: Any) -> "QueueSet":
        left = self.names.union(names) if self.is_all_but else self.names.difference(names)
        return QueueSet(left, self.is_all_but)


ALL_QUEUES = QueueSet()


def unserved(queue: str) -> str:
    return f"No live node serves the queue {show(queue)}."
