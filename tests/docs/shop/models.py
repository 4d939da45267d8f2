"""The models that examples may import. Each gets two rows, made from its defaults."""

import uuid
from decimal import Decimal

from django.db import models


class Row(models.Model):
    class Meta:
        abstract = True

    def __str__(self):
        return f"{type(self).__name__} {self.pk}"


class Tenant(Row):
    active = models.BooleanField(default=True)
    zone = models.CharField(max_length=64, default="Europe/Berlin")
    country = models.CharField(max_length=8, default="DE")


class Order(Row):
    tenant = models.ForeignKey(Tenant, models.CASCADE, default=1)
    exported = models.BooleanField(default=False)


class Customer(Row):
    uuid = models.UUIDField(default=uuid.uuid4)
    has_paid = models.BooleanField(default=False)
    debt = models.DecimalField(max_digits=8, decimal_places=2, default=Decimal("1.10"))


class Account(Row):
    token = models.CharField(max_length=64, default="not a real token")
