import random
from datetime import timedelta
from decimal import Decimal

from django.core.management.base import BaseCommand
from django.db import transaction
from django.utils import timezone

from django_periodic.models import Calendar
from shop.models import Order, Product, Supplier

SUPPLIERS = {
    "Kyoto Tea Works": ("JP", "Asia/Tokyo", "every day at 10:00"),
    "Leaf Importers": ("GB", "Europe/London", "every monday, thursday at 09:00"),
    "Cape Herbs": ("ZA", "Africa/Johannesburg", "every day at 08:30"),
}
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
    help = "Fills an empty shop with suppliers, products and a week of made-up orders."

    @transaction.atomic
    def handle(self, *args, **options):
        stocktaking = f"{timezone.localdate().year + 1}-01-02 Stocktaking"
        warehouse = {"country": "DE-BE", "weekend": "sun", "days_off": stocktaking}
        Calendar.objects.get_or_create(name="warehouse", defaults=warehouse)
        if Product.objects.exists():
            return
        suppliers = [
            Supplier.objects.create(
                name=name,
                email=f"{code.lower()}@example.com",
                country=code,
                zone=zone,
                takes_orders=when,
            )
            for name, (code, zone, when) in SUPPLIERS.items()
        ]
        products = [
            Product.objects.create(
                name=name, price=Decimal(price), stock=5 + 7 * index, supplier=suppliers[index % 3]
            )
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
