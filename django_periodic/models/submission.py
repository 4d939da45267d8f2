"""The forms that the admin has just acted on."""

from django.db import models

from django_periodic.models.columns import InstantField, JSONField


class Submission(models.Model):
    """Private: a form that has been sent, so that a double click does not act twice.

    Its id is a digest of the request. It matters only for minutes, so deleting it does no harm.
    """

    id = models.BigIntegerField(primary_key=True)
    sent_at = InstantField()
    #: Where the answer led, and its messages.
    answer = JSONField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"submission {self.pk}"
