"""The PERIODIC setting, overridden by PERIODIC_<KEY> or PERIODIC_<KEY>_FILE in the environment."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import environ
from django.conf import settings as django_settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from environ.fileaware_mapping import FileAwareMapping

from django_periodic.core.queues import parse_served
from django_periodic.core.stoppages import Blackout, parse_blackouts
from django_periodic.core.wording import sentences, show, suggest
from django_periodic.errors import ConfigurationError
from django_periodic.schedules import parse_duration

_PREFIX = "PERIODIC_"
#: The variables that Kubernetes sets for a service whose name begins with "periodic".
_SET_BY_KUBERNETES = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_|^PERIODIC(?!_PROBE)\w*_PORT$")
_is_tolerant = ContextVar("is_tolerant", default=False)
_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def _duration(value: Any) -> timedelta:
    if not (duration := parse_duration(value)):
        raise ValueError("it must be longer than zero")
    return duration


def _count(value: Any) -> int:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if type(value) is not int or value < 1:
        raise ValueError("it must be a whole number, 1 or more")
    return value


def _switch(value: Any) -> bool:
    if (switch := _SWITCH_WORDS.get(str(value).strip().lower())) is None:
        raise ValueError("it must be true or false")
    return switch


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("it must be text")
    return value.strip()


def _url(value: Any) -> str:
    parts = urlsplit(url := _text(value))
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it must be an http or https URL")
    return url


def _bounds(value: Any) -> tuple[int, int]:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    numbers = [int(part) for part in parts if str(part).strip().isdecimal()]
    if len(parts) != 2 or len(numbers) != 2 or numbers[0] < max(numbers[1], 1):
        raise ValueError('it must be "MAX,MIN" with the larger number first, such as "8,2"')
    return numbers[0], numbers[1]


def _names(value: Any) -> tuple[str, ...]:
    is_collection = isinstance(value, list | tuple | set | frozenset)
    if not is_collection or not all(isinstance(name, str) and name for name in value):
        raise ValueError("it must be a list of names")
    return tuple(value)


def _entries(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("it must be a dict of entry names and their fields")
    return value


def _blackouts(value: Any) -> tuple[Blackout, ...]:
    return parse_blackouts(json.loads(value) if isinstance(value, str) else value)


def _key(parse: Callable[[Any], Any], default: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"parse": parse})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The parsed value of each key; docs/reference/settings.md says what they mean."""

    schedule: Mapping[str, Any] = _key(_entries, {})
    commands: tuple[str, ...] = _key(_names, ())
    celery_tasks: tuple[str, ...] = _key(_names, ())
    celery_app: str | None = _key(_text, None)

    scheduler: str = _key(_text, "database")
    schedule_file: str = _key(lambda value: _text(str(value)), "periodic-schedule")
    max_interval: timedelta = _key(_duration, timedelta(seconds=1))
    sync_every: timedelta = _key(_duration, timedelta(minutes=3))
    sync_every_tasks: int = _key(_count, 1)
    notify: bool = _key(_switch, True)
    blackouts: tuple[Blackout, ...] = _key(_blackouts, ())
    environment: str | None = _key(_text, None)
    refresh_every: timedelta = _key(_duration, timedelta(minutes=1))

    queues: Mapping[str, int | None] | None = _key(parse_served, None)
    concurrency: int = _key(_count, 8)
    async_concurrency: int = _key(_count, 1000)
    autoscale: tuple[int, int] | None = _key(_bounds, None)
    autoscale_idle: timedelta = _key(_duration, timedelta(seconds=30))
    max_runs_per_child: int = _key(_count, 1000)
    kill_grace: timedelta = _key(parse_duration, timedelta(seconds=2))
    report_timeout: timedelta = _key(_duration, timedelta(hours=1))

    heartbeat: timedelta = _key(_duration, timedelta(seconds=5))
    dead_after: timedelta = _key(_duration, timedelta(seconds=30))
    shutdown_grace: timedelta = _key(parse_duration, timedelta(seconds=25))

    keep_runs: timedelta = _key(_duration, timedelta(days=7))
    keep_runs_per_entry: int = _key(_count, 1000)

    overdue_after: timedelta = _key(_duration, timedelta(seconds=60))
    mail_admins: bool = _key(_switch, True)
    ping_url: str | None = _key(_url, None)
    ping_every: timedelta = _key(_duration, timedelta(seconds=60))
    sentry_monitors: bool = _key(_switch, False)

    def with_flags(self, **flags: Any) -> "Settings":
        """These settings under command-line flags; a flag that is None was not given."""
        given = {
            key: _parse(key.upper(), value, f"--{key.replace('_', '-')} is {show(value)}")
            for key, value in flags.items()
            if value is not None
        }
        return replace(self, **given)


_KEYS = {key.name.upper(): key for key in fields(Settings)}


def _parse(key: str, value: Any, source: str) -> Any:
    try:
        return _KEYS[key].metadata["parse"](value)
    except ValueError as error:
        raise ConfigurationError(f"{source}: {sentences(error)}") from None


def _from_settings(problems: list[str]) -> Iterator[tuple[str, Any, str]]:
    """Yield each key in PERIODIC with its value, and the words that name it in an error."""
    block = getattr(django_settings, "PERIODIC", {})
    if not isinstance(block, Mapping):
        problems.append(f"PERIODIC is {show(block)}: it must be a dict.")
        return
    for key, value in block.items():
        if key in _KEYS:
            yield key, value, f'PERIODIC["{key}"] is {show(value)}'
        else:
            problems.append(f'PERIODIC["{key}"] is not a setting.{suggest(key, _KEYS)}')


def _from_environment(problems: list[str]) -> Iterator[tuple[str, Any, str]]:
    """Yield the same for each key in the environment. A file's content is never quoted."""
    environment = environ.Env()
    environment.ENVIRON = FileAwareMapping(cache=False)
    # SCHEDULE is a dict, and PERIODIC_SCHEDULE_FILE is a setting of its own.
    for key in (key for key in _KEYS if key != "SCHEDULE"):
        name, is_list = _PREFIX + key, _KEYS[key].metadata["parse"] is _names
        path = os.environ.get(f"{name}_FILE")
        try:
            # Read as text: django-environ's own casts take "5m" for 5 and "ture" for false.
            text = environment.str(name, default="").lstrip("\ufeff")
        except (OSError, UnicodeError) as error:
            problems.append(f"{name}_FILE is {show(path)}, which cannot be read: {error}.")
            continue
        source = f"{name}_FILE ({path})" if path else f"{name} in the environment is {show(text)}"
        if text or path:
            yield (
                key,
                environ.Env.parse_value(",".join(text.split()), list) if is_list else text,
                source,
            )


def ignored_names() -> Iterator[str]:
    """Yield a warning for each variable or setting that looks like one of ours, and is none."""
    known = {f"{_PREFIX}{key}{end}" for key in _KEYS.keys() - {"SCHEDULE"} for end in ("", "_FILE")}
    for name in sorted(os.environ.keys() - known):
        if name.startswith(_PREFIX) and not _SET_BY_KUBERNETES.search(name):
            yield f"{name} in the environment is not a setting, so it is ignored.{_advice(name)}"
    for name in dir(django_settings):
        if name.startswith(_PREFIX) and (key := name.removeprefix(_PREFIX)) in (*_KEYS, "ENABLED"):
            advice = f' Write it as PERIODIC["{key}"].' if key in _KEYS else _advice(name)
            yield f"{name} in the settings is ignored.{advice}"


def _advice(name: str) -> str:
    if re.search("ENABLE|DISABLE|PAUSE|HALT|STOP", name):
        return ' To start nothing, run "manage.py periodic halt".'
    return suggest(name.removeprefix(_PREFIX), _KEYS).replace('"', f'"{_PREFIX}', 1)


def _read() -> tuple[Settings, list[str]]:
    """Return the settings, with defaults in place of bad values, and what is wrong with those."""
    defaults, values = Settings(), {}
    problems: list[str] = []
    for key, value, source in (*_from_settings(problems), *_from_environment(problems)):
        if value is not None or getattr(defaults, key.lower()) is not None:
            try:
                values[key.lower()] = _parse(key, value, source)
            except ConfigurationError as error:
                problems.append(str(error))
    result = Settings(**values)
    if result.dead_after < 2 * result.heartbeat:
        problems.append("DEAD_AFTER must be at least twice HEARTBEAT, or live nodes look dead.")
    return result, problems


@contextmanager
def tolerating_problems() -> Iterator[list[str]]:
    """For the checks: yields the problems, while `get_settings` has defaults in their place."""
    problems, token = _read()[1], _is_tolerant.set(True)
    try:
        yield problems
    finally:
        _is_tolerant.reset(token)
        if problems:
            get_settings.cache_clear()


@functools.cache
def get_settings() -> Settings:
    result, problems = _read()
    if problems and not _is_tolerant.get():
        raise ConfigurationError(" ".join(problems))
    return result


@receiver(setting_changed)
def _forget_settings(setting: str, **kwargs: Any) -> None:
    if setting in ("PERIODIC", "TIME_ZONE"):
        get_settings.cache_clear()
