"""Recognises the lines that django-crontab generates, and says what to write in their place."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.conf import settings

from django_periodic.importers.source import SourceError

_GENERATED = re.compile(r"""(?:manage\.py|django-admin|django)['"]? +crontab +run +(\w+)""")
_CALL_COMMAND = "django.core.management.call_command"


def refuse_generated_line(command: str, schedule: str) -> None:
    """Raise `SourceError` if the command is `manage.py crontab run HASH`."""
    if match := _GENERATED.search(re.sub(r"\s", " ", command).partition(" #")[0]):
        raise SourceError(
            "django-crontab generated it. Its 'crontab run' hides the job's failures, and stops "
            "working when the job's item in CRONJOBS changes or django-crontab is removed. "
            + _replacement(_find_job(match[1]), schedule)
        )


def _find_job(digest: str) -> Sequence[Any] | None:
    """Return the item of CRONJOBS that a line names by the MD5 of its JSON."""
    for job in getattr(settings, "CRONJOBS", None) or ():
        with suppress(TypeError):  # django-crontab cannot have written a line for it either
            text = json.dumps(job, sort_keys=True).encode()
            if hashlib.md5(text, usedforsecurity=False).hexdigest() == digest:
                return list(job)
    return None


def _replacement(job: Sequence[Any] | None, schedule: str) -> str:
    if job is None:
        return (
            "These settings have no item in CRONJOBS with its hash. Find the function that it "
            f"called, put @periodic({schedule!r}) on it, and import it in its app's jobs.py; for "
            "call_command, write the command itself on this line."
        )
    function = job[1]
    args = list(job[2]) if len(job) > 2 and not isinstance(job[2], str) else []
    kwargs = job[3] if len(job) > 3 else {}
    fields: dict[str, Any] = {"args": args, "kwargs": kwargs}
    if not getattr(settings, "CRONTAB_LOCK_JOBS", False):
        fields["overlap"] = "allow"
    if function != _CALL_COMMAND or not args:
        keywords = "".join(f", {name}={value!r}" for name, value in fields.items() if value)
        return (
            f"In its place, put @periodic({schedule!r}{keywords}) on {function}, and import that "
            "in its app's jobs.py."
        )
    fields = {"job": f"command:{args[0]}", "schedule": schedule, **fields, "args": args[1:]}
    entry = {name: value for name, value in fields.items() if value}
    return (
        f'In its place, add {args[0]!r}: {entry!r} to PERIODIC["SCHEDULE"], and {args[0]!r} to '
        'PERIODIC["COMMANDS"].'
    )
