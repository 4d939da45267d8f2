"""Fetches `PING_URL` for as long as ticks complete, as a dead-man's switch."""

import logging
import time
from base64 import b64encode
from collections.abc import Callable
from urllib.error import URLError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from django_periodic.beat import Service
from django_periodic.monitoring.interval_thread import IntervalThread
from django_periodic.monitoring.liveness import max_tick_age

logger = logging.getLogger("django_periodic")

_TIMEOUT = 10
_RETRY_AFTER = 10


class Pinger(IntervalThread):
    """A thread that fetches the URL every `PING_EVERY`, if the loop has ticked and is healthy."""

    name = "periodic-ping"

    def __init__(
        self, service: Service, url: str, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._every = service.settings.ping_every.total_seconds()
        super().__init__(service, min(self._every / 4, 1))
        self._url, self._monotonic = url, monotonic
        self._due_at = float("-inf")
        self._reported_tick: float | None = None
        self._is_failing = False

    def step(self) -> None:
        now, ticked_at = self._monotonic(), self.service.ticked_at
        if now < self._due_at or ticked_at is None or ticked_at == self._reported_tick:
            return
        scheduler = self.service.scheduler
        if (
            scheduler.outage.cause
            or scheduler.refusal
            or now - ticked_at > max_tick_age(self.service)
        ):
            return
        try:
            _fetch(self._url)
        except Exception as error:
            # The URL is a secret, and some errors quote it.
            cause = error if isinstance(error, URLError) else type(error).__name__
            if not self._is_failing:
                logger.warning("PING_URL failed; retrying until it works: %s", cause)
            self._is_failing, self._due_at = True, now + min(self._every, _RETRY_AFTER)
        else:
            self._is_failing, self._due_at = False, now + self._every
            self._reported_tick = ticked_at


def _fetch(url: str) -> None:
    parts, headers = urlsplit(url), {"User-Agent": "django-periodic"}
    login, _, address = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"
    request = Request(parts._replace(netloc=address).geturl())
    for name, value in headers.items():
        request.add_unredirected_header(name, value)
    urlopen(request, timeout=_TIMEOUT).close()
