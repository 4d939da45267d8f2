from django_periodic.models.alerts import Incident, UnsentAlert
from django_periodic.models.entry import Entry
from django_periodic.models.node import Deployment, Node
from django_periodic.models.periods import Period
from django_periodic.models.readable import tolerate_wrong_types
from django_periodic.models.run import KeyLock, Run, Token
from django_periodic.models.stoppages import Environment, Halt

for _model in (Entry, Run, Node, Halt, Environment, Period, Incident, UnsentAlert):
    tolerate_wrong_types(_model)

__all__ = [
    "Deployment",
    "Entry",
    "Environment",
    "Halt",
    "Incident",
    "KeyLock",
    "Node",
    "Period",
    "Run",
    "Token",
    "UnsentAlert",
]
