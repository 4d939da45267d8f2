from django_periodic.models.entry import Entry
from django_periodic.models.node import Deployment, Node
from django_periodic.models.run import Run, Token

__all__ = ["Deployment", "Entry", "Node", "Run", "Token"]
