"""The signals that the package sends; docs/api.md lists their arguments."""

from django.dispatch import Signal

beat_init = Signal()
beat_embedded_init = Signal()

run_started = Signal()
run_finished = Signal()

entry_failing = Signal()
entry_overdue = Signal()
entry_stuck = Signal()
entry_recovered = Signal()
alerts_raised = Signal()
