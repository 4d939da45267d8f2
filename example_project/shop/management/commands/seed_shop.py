import random
from datetime import timedelta
from decimal import Decimal

from django.core.management.base import BaseCommand
from django.db import transaction
from django.utils import timezone

from shop.models import Order, Product

PRICES = {
    "Assam, 250 g": "8.50",
    "Darjeeling, 100 g": "11.90",
    "Earl Grey, 250 g": "7.90",
    "Rooibos, 250 g": "6.40",
    "Sencha, 100 g": "9.80",
    "Cast-iron teapot": "49.00",
    "Steel strainer": "5.50",
    "Stoneware cup": "12.00",
}


class Command(BaseCommand):
    help = "Fills an empty shop with products and a week of made-up orders."

    @transaction.atomic
    def handle(self, *args, **options):
        if Product.objects.exists():
            return
        products = [
            Product.objects.create(name=name, price=Decimal(price), stock=5 + 7 * index)
            for index, (name, price) in enumerate(PRICES.items())
        ]
        chance, now = random.Random(0), timezone.now()
        orders = []
        for age in range(1, 7 * 48):
            product, quantity = chance.choice(products), chance.randint(1, 3)
            status = Order.Status.SHIPPED if age > 6 else Order.Status.PAID
            orders.append(
                Order(
                    email=f"customer{chance.randrange(100)}@example.com",
                    product=product,
                    quantity=quantity,
                    total=product.price * quantity,
                    status=Order.Status.UNPAID if age % 40 == 0 else status,
                    placed_at=now - age * timedelta(minutes=30),
                )
            )
        Order.objects.bulk_create(orders)
