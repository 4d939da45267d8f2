"""One input for each parameter of a job, as another way to edit the arguments' JSON."""

from django_periodic.admin.arguments.form import ArgumentsForm, apply_inputs

__all__ = ["ArgumentsForm", "apply_inputs"]
