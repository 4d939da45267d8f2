"""What is known of each `for_each` declaration as a whole."""

from django.db import models

from django_periodic.core.validation import MAX_NAME_LENGTH
from django_periodic.models.columns import ExactCharField, InstantField


class Family(models.Model):
    """Private: one `for_each` declaration. Its members are the entries whose `family` is its name.

    The row goes once code has dropped the declaration and its last member has been deleted.
    """

    name = ExactCharField(max_length=MAX_NAME_LENGTH, unique=True)
    job = models.TextField(blank=True)
    schedule = models.TextField(blank=True)
    #: Set while the code that rules does not declare it.
    retired = models.BooleanField(default=False)
    #: When a refresh of all its members last ended, and what went wrong in it.
    refreshed_at = InstantField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.name)
