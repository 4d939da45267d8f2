"""How an entry's runs behave: the policies, their defaults, and how each is read."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from django_periodic.core.backends import BACKENDS, THREAD
from django_periodic.core.concurrency import parse_key_pattern
from django_periodic.core.payloads import to_json
from django_periodic.core.queues import DEFAULT_QUEUE, parse_queue
from django_periodic.core.wording import show, suggest
from django_periodic.schedules import parse_duration

MAX_RETRY_DELAY = timedelta(hours=1)
#: The most that an integer column holds.
LARGEST_NUMBER = 2**31 - 1
_LONGEST_DURATION = timedelta(days=3650)


class CatchUp(TextChoices):
    LATEST = "latest", _("latest: run the newest missed occurrence")
    NONE = "none", _("none: run nothing more than a minute late")
    ALL = "all", _("all: run up to 1,000 missed occurrences")


class Overlap(TextChoices):
    SKIP = "skip", _("skip: do not run")
    ALLOW = "allow", _("allow: run beside the previous run")
    QUEUE = "queue", _("queue: one run waits its turn")
    REPLACE = "replace", _("replace: stop the previous run")


class OnDayOff(TextChoices):
    SKIP = "skip", _("skip: do not run")
    NEXT = "next", _("next: run on the next working day")
    PREVIOUS = "previous", _("previous: run on the working day before")


def one_of(allowed: Collection[str]) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or value not in allowed:
            listed = ", ".join(allowed)
            raise ValueError(f"{show(value)} is not one of {listed}.{suggest(value, allowed)}")
        return str(value)

    return parse


def _whole_number(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if type(value) is not int or not least <= value <= LARGEST_NUMBER:
            raise ValueError(
                f"{show(value)} is not a whole number from {least:,} to {LARGEST_NUMBER:,}."
            )
        return value

    return parse


def _duration(value: Any) -> timedelta:
    if (duration := parse_duration(value)) > _LONGEST_DURATION:
        raise ValueError(f"{show(value)} is longer than ten years.")
    return duration


def _time_limit(value: Any) -> timedelta:
    if not (duration := _duration(value)):
        raise ValueError("A limit of zero would apply to every run; leave it empty instead.")
    return duration


def _options(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f'{show(value)} is not a JSON object such as {{"queue": "reports"}}.')
    types = {name: kind for spec in BACKENDS.values() for name, kind in spec.options.items()}
    for name, option in value.items():
        one_of(types)(name)
        if type(option) is not types[name]:
            raise ValueError(f"{name} must be of type {types[name].__name__}, not {show(option)}.")
    return dict(to_json(value))


def _policy(parse: Callable[[Any], Any], default: Any = None) -> Any:
    """Declare a policy. `parse` returns a clean value, or raises ValueError with the cause."""
    return field(default_factory=lambda: default, metadata={"parse": parse})


@dataclass(frozen=True, kw_only=True)
class Policy:
    """An entry's policies, with the gaps filled from its job and from these defaults."""

    catch_up: str = _policy(one_of(CatchUp.values), CatchUp.LATEST.value)
    overlap: str = _policy(one_of(Overlap.values), Overlap.SKIP.value)
    expires: timedelta | None = _policy(_time_limit)
    jitter: timedelta | None = _policy(_duration)
    timeout: timedelta | None = _policy(_time_limit)
    retries: int = _policy(_whole_number(0), 0)
    retry_delay: timedelta = _policy(_duration, timedelta(seconds=10))
    priority: int = _policy(_whole_number(-LARGEST_NUMBER), 0)
    backend: str = _policy(one_of(BACKENDS), THREAD)
    options: Mapping[str, Any] = _policy(_options, {})
    pause_after_failures: int | None = _policy(_whole_number(1))
    stuck_after: timedelta | None = _policy(_time_limit)
    queue: str = _policy(parse_queue, DEFAULT_QUEUE)
    concurrency: int | None = _policy(_whole_number(1))
    concurrency_key: str = _policy(parse_key_pattern, "")

    #: Policies that a later release stored in a run. This release leaves such a run alone.
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def limit(self) -> int:
        """How many runs with its concurrency key may be under way. Zero means that it has none."""
        return self.concurrency or int(bool(self.concurrency_key))

    def delay_before(self, attempt: int) -> timedelta:
        """Return the back-off, which doubles with each attempt up to an hour or `retry_delay`."""
        cap = max(self.retry_delay, MAX_RETRY_DELAY)
        seconds = self.retry_delay.total_seconds() * 2 ** min(attempt - 2, 40)
        return timedelta(seconds=min(seconds, cap.total_seconds()))

    @cached_property
    def as_json(self) -> dict[str, Any]:
        """What differs from the defaults. Stored runs rely on the defaults never changing."""
        return dict(self.unknown) | {
            name: value.total_seconds() if isinstance(value, timedelta) else value
            for name in POLICY_FIELDS
            if (value := getattr(self, name)) != getattr(DEFAULT_POLICY, name)
        }

    @classmethod
    def from_json(cls, stored: Any) -> "Policy":
        """Read a run's policies. A value that raw SQL has spoiled gives way to the default."""
        if not stored or not isinstance(stored, Mapping):
            return DEFAULT_POLICY
        known = {}
        for name in stored.keys() & POLICY_PARSERS.keys():
            with suppress(ValueError):
                known[name] = POLICY_PARSERS[name](stored[name])
        if isinstance(stored.get("backend"), str):
            known["backend"] = stored["backend"]  # it may be a later release's
        return cls(**known, unknown={n: v for n, v in stored.items() if n not in POLICY_PARSERS})


POLICY_PARSERS: dict[str, Callable[[Any], Any]] = {
    policy.name: policy.metadata["parse"] for policy in fields(Policy) if policy.metadata
}
POLICY_FIELDS = tuple(POLICY_PARSERS)
DURATION_FIELDS = {n for n, parse in POLICY_PARSERS.items() if parse in (_duration, _time_limit)}
DEFAULT_POLICY = Policy()
#: The values that leave a policy to the job.
EMPTY: tuple[Any, ...] = (None, "", {})


def parse_rate_limit(text: Any) -> timedelta:
    """Return the least time between two starts under a limit such as "10/s"."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d{1,6})?)\s*/\s*([smhd])\s*", str(text))
    if not match or not float(match[1]):
        raise ValueError(f'{show(text)} is not a rate such as "10/s", "100/m" or "5/h".')
    return parse_duration(f"1{match[2]}") / float(match[1])
