"""How an entry's runs behave: the values, their defaults, and how they are read."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from django_periodic.core.payloads import to_json
from django_periodic.core.wording import show, suggest
from django_periodic.schedules import parse_duration

MAX_RETRY_DELAY = timedelta(hours=1)
_LONGEST_DURATION = timedelta(days=3650)
_LARGEST_NUMBER = 2**31 - 1


class CatchUp(TextChoices):
    LATEST = "latest", _("latest: run the newest missed occurrence")
    NONE = "none", _("none: run nothing more than a minute late")
    ALL = "all", _("all: run up to 1,000 missed occurrences")


class Overlap(TextChoices):
    SKIP = "skip", _("skip: do not run")
    ALLOW = "allow", _("allow: run beside the previous run")
    QUEUE = "queue", _("queue: one run waits its turn")
    REPLACE = "replace", _("replace: stop the previous run")


class Backend(TextChoices):
    THREAD = "thread", _("thread")
    PROCESS = "process", _("process")
    CELERY = "celery", _("Celery")
    TASKS = "tasks", _("django.tasks")


OPTION_TYPES: dict[str, dict[str, type]] = {
    Backend.CELERY: {
        "queue": str,
        "exchange": str,
        "routing_key": str,
        "priority": int,
        "headers": dict,
    },
    Backend.TASKS: {"queue": str, "priority": int},
}


@dataclass(frozen=True, kw_only=True)
class Policy:
    """An entry's policies, with the gaps filled from its job and from these defaults."""

    catch_up: str = CatchUp.LATEST.value
    overlap: str = Overlap.SKIP.value
    expires: timedelta | None = None
    jitter: timedelta | None = None
    timeout: timedelta | None = None
    retries: int = 0
    retry_delay: timedelta = timedelta(seconds=10)
    priority: int = 0
    backend: str = Backend.THREAD.value
    options: Mapping[str, Any] = field(default_factory=dict)
    pause_after_failures: int | None = None

    def delay_before(self, attempt: int) -> timedelta:
        """Back-off: doubles with each attempt, up to an hour or `retry_delay` if that is more."""
        cap = max(self.retry_delay, MAX_RETRY_DELAY)
        seconds = self.retry_delay.total_seconds() * 2 ** min(attempt - 2, 40)
        return timedelta(seconds=min(seconds, cap.total_seconds()))

    @cached_property
    def as_json(self) -> dict[str, Any]:
        """What differs from the defaults. Stored runs rely on the defaults never changing."""
        return {
            name: value.total_seconds() if isinstance(value, timedelta) else value
            for name in POLICY_FIELDS
            if (value := getattr(self, name)) != getattr(DEFAULT_POLICY, name)
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Policy":
        if not stored or not isinstance(stored, Mapping):
            return DEFAULT_POLICY
        # Another release, or raw SQL, may have stored what this one cannot read.
        known = {}
        for name in stored.keys() & POLICY_PARSERS.keys():
            with suppress(ValueError):
                known[name] = POLICY_PARSERS[name](stored[name])
        return cls(**known)


def _choice(choices: type[TextChoices]) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices.values:
            allowed = ", ".join(choices.values)
            raise ValueError(
                f"{show(value)} is not one of {allowed}.{suggest(value, choices.values)}"
            )
        return str(value)

    return parse


def _whole_number(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if type(value) is not int or not least <= value <= _LARGEST_NUMBER:
            raise ValueError(
                f"{show(value)} is not a whole number from {least:,} to {_LARGEST_NUMBER:,}."
            )
        return value

    return parse


def _duration(value: Any) -> timedelta:
    if (duration := parse_duration(value)) > _LONGEST_DURATION:
        raise ValueError(f"{show(value)} is longer than ten years.")
    return duration


def _time_limit(value: Any) -> timedelta:
    if not (duration := _duration(value)):
        raise ValueError("A limit of zero would stop every run; leave it empty for no limit.")
    return duration


def _options(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f'{show(value)} is not a JSON object such as {{"queue": "reports"}}.')
    types = OPTION_TYPES[Backend.CELERY]
    for name, option in value.items():
        if name not in types:
            raise ValueError(
                f"{show(name)} is not one of {', '.join(types)}.{suggest(name, types)}"
            )
        if type(option) is not types[name]:
            raise ValueError(f"{name} must be of type {types[name].__name__}, not {show(option)}.")
    return dict(to_json(value))


POLICY_PARSERS: dict[str, Callable[[Any], Any]] = {
    "catch_up": _choice(CatchUp),
    "overlap": _choice(Overlap),
    "expires": _time_limit,
    "jitter": _duration,
    "timeout": _time_limit,
    "retries": _whole_number(0),
    "retry_delay": _duration,
    "priority": _whole_number(-_LARGEST_NUMBER),
    "backend": _choice(Backend),
    "options": _options,
    "pause_after_failures": _whole_number(1),
}
POLICY_FIELDS = tuple(POLICY_PARSERS)
DURATION_FIELDS = frozenset({"expires", "jitter", "timeout", "retry_delay"})
DEFAULT_POLICY = Policy()


def is_empty(value: Any) -> bool:
    return value is None or value == "" or value == {}


def parse_rate_limit(text: Any) -> timedelta:
    """The least time between two starts under a limit such as "10/s"."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d{1,6})?)\s*/\s*([smhd])\s*", str(text))
    if not match or not float(match[1]):
        raise ValueError(f'{show(text)} is not a rate such as "10/s", "100/m" or "5/h".')
    return parse_duration(f"1{match[2]}") / float(match[1])
