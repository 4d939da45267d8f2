"""Says what a run's status leaves out, for the admin and the commands."""

from django.utils.translation import gettext as _

from django_periodic.core.backends import BACKENDS
from django_periodic.core.statuses import Status
from django_periodic.models.run import Run


def notes_on(run: Run) -> list[str]:
    """Return sentences on a run that is cut off, or that was asked to stop."""
    notes = []
    if run.is_cut_off:
        notes.append(
            _(
                "Its node stopped answering, so how far the job got is unknown. "
                "A live node will record the run as lost."
            )
        )
    if run.cancel_requested and run.status != Status.REVOKED:
        notes.append(_stop_note(run))
    return notes


def _stop_note(run: Run) -> str:
    if run.is_cut_off or run.status == Status.LOST:
        return _("It was asked to stop, so it gets no retry.")
    if run.is_finished:
        return _("It was asked to stop, but the job went on until it ended by itself.")
    backend = BACKENDS.get(run.backend)
    if backend and backend.is_remote:
        return _("It was asked to stop. A job on a worker stops only if it checks for that.")
    if backend and backend.is_async:
        return _("It was asked to stop. Its node will cancel its task.")
    if backend and backend.can_kill:
        return _("It was asked to stop. Its process will be killed if it does not end at once.")
    return _("It was asked to stop. A job in a thread stops only if it checks for that.")
