from django.db import models
from django.utils import timezone

from django_periodic.fields import ScheduleField


class Supplier(models.Model):
    name = models.CharField(max_length=100, unique=True)
    email = models.EmailField()
    zone = models.CharField(max_length=64)
    country = models.CharField(max_length=2, help_text="Nothing is ordered on its holidays.")
    takes_orders = ScheduleField(
        min_interval="1h", timezone_field="zone", default="every day at 09:00"
    )
    active = models.BooleanField(default=True)

    def __str__(self):
        return self.name


class Product(models.Model):
    name = models.CharField(max_length=100, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(default=0)
    supplier = models.ForeignKey(Supplier, models.SET_NULL, null=True, blank=True)
    on_order = models.PositiveIntegerField(default=0)
    often_bought_with = models.ForeignKey("self", models.SET_NULL, null=True, blank=True)

    def __str__(self):
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        UNPAID = "unpaid"
        PAID = "paid"
        SHIPPED = "shipped"
        CANCELLED = "cancelled"

    email = models.EmailField()
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()
    total = models.DecimalField(max_digits=10, decimal_places=2)
    status = models.CharField(max_length=10, choices=Status, default=Status.UNPAID, db_index=True)
    placed_at = models.DateTimeField(default=timezone.now, db_index=True)
    receipt_sent_at = models.DateTimeField(null=True, blank=True)

    def __str__(self):
        return f"Order {self.pk}"


class DailySales(models.Model):
    day = models.DateField(unique=True)
    orders = models.PositiveIntegerField()
    revenue = models.DecimalField(max_digits=12, decimal_places=2)

    class Meta:
        verbose_name_plural = "daily sales"

    def __str__(self):
        return f"Sales on {self.day}"
