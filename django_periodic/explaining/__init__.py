"""Answers "why did it not run?" from an entry's runs, its log of changes and the nodes' uptime."""

from django_periodic.explaining.answers import Answer, explain

__all__ = ["Answer", "explain"]
