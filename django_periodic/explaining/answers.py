"""What an explanation is."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    RAN = "ran"
    FAILED = "failed"
    WAITING = "waiting"
    SKIPPED = "skipped"
    PAUSED = "paused"
    HALTED = "halted"
    NO_NODE = "no_node"
    BROKEN = "broken"
    RETIRED = "retired"
    OTHER_SCHEDULE = "other_schedule"
    DAY_OFF = "day_off"
    NOT_DUE = "not_due"
    UNKNOWN = "unknown"


class Answer(NamedTuple):
    at: datetime
    verdict: Verdict
    text: str
    #: The run that the answer is about, and the one that was in its way.
    run_id: int | None = None
    blocked_by: int | None = None
