"""What `manage.py check` says about settings, jobs and declarations. It makes no query."""

import re
import traceback
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, register
from django.core.checks import Warning as CheckWarning
from django.core.management import get_commands
from django.db import connections

from django_periodic.core import conf, registry
from django_periodic.core.backends import platform_problem
from django_periodic.core.declarations import Declarations, validate_declarations
from django_periodic.core.discovery import all_jobs, celery_app, distinct_jobs, forget_jobs
from django_periodic.core.schedulers import find_scheduler, uses_tables
from django_periodic.core.validation import MAX_JOB_LENGTH, policy_problems
from django_periodic.core.wording import show, suggest
from django_periodic.errors import PeriodicError
from django_periodic.models.routing import primary, sqlite_lock_warning
from django_periodic.schedules.calendars import code_calendar

_LIKE_A_CODE = re.compile(r"[A-Z]{2,4}(-\w+)?")


@register("django_periodic")
def check_project(**kwargs: Any) -> list[CheckMessage]:
    with conf.tolerating_problems() as unreadable:
        problems = [*unreadable, *_setting_problems()]
        # A bad CELERY_APP stops the search for jobs too, in the same words.
        in_code = [error for error in _code_errors() if error.msg not in problems]
    if unreadable:
        forget_jobs()  # they were found under settings that nothing may run with
    return [*(Error(problem, id="django_periodic.E001") for problem in problems), *in_code]


@register("django_periodic")
def check_ignored_names(**kwargs: Any) -> list[CheckMessage]:
    return [CheckWarning(text, id="django_periodic.W003") for text in conf.ignored_names()]


@register("django_periodic")
def check_database(**kwargs: Any) -> list[CheckMessage]:
    """Refuse a database for which the tables and the claim were not written."""
    connection = connections[primary()]
    if connection.vendor in ("postgresql", "mysql", "sqlite", "unknown") or not _uses_tables():
        return []
    message = f"The database scheduler does not work on {connection.display_name}."
    hint = 'Route this app to PostgreSQL, MariaDB or SQLite, or set SCHEDULER to "shelve".'
    return [Error(message, hint=hint, id="django_periodic.E005")]


@register("django_periodic", deploy=True)
def check_sqlite(**kwargs: Any) -> list[CheckMessage]:
    warning = sqlite_lock_warning() if _uses_tables() else ""
    return [CheckWarning(warning, id="django_periodic.W001")] if warning else []


def _uses_tables() -> bool:
    try:
        return uses_tables(conf.get_settings().scheduler)
    except PeriodicError:  # `check_project` reports that
        return False


def _code_errors() -> list[CheckMessage]:
    try:
        all_jobs()
    except PeriodicError as error:
        return [Error(str(error), id="django_periodic.E002")]
    except ImportError as error:
        where = "".join(traceback.format_tb(error.__traceback__)[-1:]).strip()
        message = f"A jobs or tasks module cannot be imported: {error}"
        return [Error(message, hint=where, id="django_periodic.E002")]
    entries, problems = validate_declarations()
    return [
        *(Error(problem, id="django_periodic.E003") for problem in _job_problems()),
        *(Error(problem, id="django_periodic.E004") for problem in problems),
        # Only a warning, since the nodes may run on another system than this check does.
        *(CheckWarning(text, id="django_periodic.W002") for text in _platform_problems(entries)),
        # Only a warning, since a row of `Calendar` may have that name.
        *(CheckWarning(text, id="django_periodic.W004") for text in _calendar_problems(entries)),
    ]


def _platform_problems(entries: dict[str, dict[str, Any]]) -> Iterator[str]:
    backends = {f"Job {show(job.name)}": job.default_policy.backend for job in distinct_jobs()}
    for name, fields in entries.items():
        backends[f"Entry {show(name)}"] = all_jobs()[fields["job"]].policy(fields).backend
    for subject, backend in backends.items():
        if problem := platform_problem(backend):
            yield f"{subject}: {problem}"


def _calendar_problems(entries: Declarations) -> Iterator[str]:
    for fields in (*entries.values(), *(family.template for family in entries.families.values())):
        try:
            if _LIKE_A_CODE.fullmatch(fields["calendar"]):
                code_calendar(fields["calendar"])
        except PeriodicError as error:
            yield f"Entry {show(fields['name'])}: calendar: {error}"


def _setting_problems() -> Iterator[str]:
    settings = conf.get_settings()
    for name in settings.commands:
        if name not in get_commands():
            hint = suggest(name, get_commands())
            yield f'PERIODIC["COMMANDS"] lists {show(name)}, which is not a command.{hint}'
    try:
        if settings.celery_app or settings.celery_tasks:
            celery_app()
        if settings.scheduler not in ("database", "shelve", "memory"):
            find_scheduler(settings.scheduler)
    except PeriodicError as error:
        yield str(error)


def _job_problems() -> Iterator[str]:
    jobs = list(registry.decorated_jobs.values())
    for name, count in Counter(job.name for job in jobs).items():
        if count > 1:
            yield f"{count} jobs are named {show(name)}; give each its own name=."
    for job in distinct_jobs():
        for alias in job.aliases:
            if (other := all_jobs()[alias]).name != job.name:
                cause = f"{show(alias)} already stands for the job {show(other.name)}."
                yield f"Job {show(job.name)}: aliases: {cause}"
    for job in jobs:
        if not isinstance(job.name, str) or len(job.name) > MAX_JOB_LENGTH:
            yield f"Job {show(job.name)}: name: It must be text, up to {MAX_JOB_LENGTH} characters."
        for field, problem in policy_problems(job, job.default_policy).items():
            yield f"Job {show(job.name)}: {field}: {problem}"
