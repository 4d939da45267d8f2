from django_periodic.models.alerts import Incident, UnsentAlert
from django_periodic.models.calendar import Calendar
from django_periodic.models.entry import Entry
from django_periodic.models.family import Family
from django_periodic.models.node import Deployment, Node
from django_periodic.models.periods import Period
from django_periodic.models.readable import tolerate_wrong_types
from django_periodic.models.run import KeyLock, Run, Token
from django_periodic.models.stoppages import Environment, Halt
from django_periodic.models.submission import Submission

for _model in (
    Entry,
    Run,
    Node,
    Calendar,
    Family,
    Halt,
    Environment,
    Period,
    Incident,
    UnsentAlert,
):
    tolerate_wrong_types(_model)

__all__ = [
    "Calendar",
    "Deployment",
    "Entry",
    "Environment",
    "Family",
    "Halt",
    "Incident",
    "KeyLock",
    "Node",
    "Period",
    "Run",
    "Submission",
    "Token",
    "UnsentAlert",
]
