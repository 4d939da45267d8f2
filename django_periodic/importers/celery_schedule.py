"""Reads the `beat_schedule` of the project's Celery app."""

import importlib
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django_periodic.core.celery_entries import from_celery_entry, project_celery_app
from django_periodic.core.discovery import all_jobs, celery_app, forget_jobs
from django_periodic.core.policies import CatchUp
from django_periodic.core.registry import job_name
from django_periodic.core.validation import InvalidFieldsError
from django_periodic.core.wording import show
from django_periodic.engine.planning import TOLERATED_LATENESS
from django_periodic.importers.source import (
    Candidate,
    ImportProblem,
    ParsedSource,
    SourceError,
    shorten_name,
)

CLEANUP_TASK = "celery.backend_cleanup"


def read_celery_schedule() -> ParsedSource:
    app = celery_app()
    load_tasks()  # their modules and the app's signals call add_periodic_task()
    entries = dict(app.conf.beat_schedule or {})
    if not entries and project_celery_app() is None:
        raise SourceError(
            'No Celery app is loaded; name it in PERIODIC["CELERY_APP"], like "shop.celery.app".'
        )
    parsed = ParsedSource(is_from_celery=True)
    if CLEANUP_TASK not in entries and results_need_cleanup():
        entries[CLEANUP_TASK] = {
            "task": CLEANUP_TASK,
            "schedule": importlib.import_module("celery.schedules").crontab("0", "4"),
            "options": {"expires": timedelta(hours=12)},
        }
        parsed.notes.append(f"Beat adds {CLEANUP_TASK} by itself; your result backend needs it.")
    for name, entry in entries.items():
        where = f"beat_schedule[{show(name)}]"
        try:
            parsed.candidates.append(_candidate(where, name, entry))
        except (InvalidFieldsError, SourceError) as error:
            parsed.problems.append(ImportProblem(where, str(error)))
    return parsed


def load_tasks() -> None:
    """Look for jobs again, in case Celery was not imported when they were first looked for."""
    project_celery_app()
    forget_jobs()
    all_jobs()


def _candidate(where: str, name: Any, entry: Any) -> Candidate:
    if not isinstance(entry, Mapping):
        raise SourceError(f"{show(entry)} is not a dict.")
    fields = from_celery_entry(entry)
    fields |= {"name": shorten_name(name), "job": job_name(fields["job"])}
    candidate = Candidate(where=where, fields=fields)
    if fields.get("description") != entry.get("description"):
        candidate.notes.append(fields["description"])
    schedule = fields.get("schedule")
    if hasattr(schedule, "remaining_delta"):
        keep_starting_deadline(candidate, starting_deadline())
    elif isinstance(schedule, int | float | timedelta) or hasattr(schedule, "run_every"):
        candidate.notes.append("The period is kept; its phase, which is in beat's file, is not.")
    return candidate


def starting_deadline() -> float | None:
    app = project_celery_app()
    return app.conf.get("beat_cron_starting_deadline") if app else None


def keep_starting_deadline(candidate: Candidate, seconds: float | None) -> None:
    """Give a crontab the catch-up policy that is nearest to `beat_cron_starting_deadline`."""
    if seconds is not None:
        candidate.fields.setdefault("catch_up", CatchUp.NONE.value)
        if seconds != (own := TOLERATED_LATENESS.seconds):
            candidate.notes.append(
                f"A missed run is made up for {own} s, not beat_cron_starting_deadline's {seconds}."
            )


def results_need_cleanup() -> bool:
    """Return whether Celery stores results in a backend where they do not expire by themselves."""
    app = project_celery_app()
    url = app and (app.backend_cls or app.conf.result_backend)
    if not url or url == "disabled" or not app.conf.result_expires:
        return False
    try:
        # The class alone: making the backend may connect to it.
        backend, _ = importlib.import_module("celery.app.backends").by_url(url, app.loader)
    except Exception:  # its driver may only be installed on the workers
        return True
    return not backend.supports_autoexpire
