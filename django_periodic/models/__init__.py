from django_periodic.models.entry import Entry
from django_periodic.models.node import Deployment, Node
from django_periodic.models.readable import tolerate_wrong_types
from django_periodic.models.run import Run, Token

for _model in (Entry, Run, Node):
    tolerate_wrong_types(_model)

__all__ = ["Deployment", "Entry", "Node", "Run", "Token"]
