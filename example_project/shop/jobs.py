"""The shop's jobs. What each prints and returns is kept with its run."""

import random
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import permutations

from django.conf import settings
from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Count, F, Sum
from django.utils import timezone

from django_periodic import current_run, job, periodic
from shop.models import DailySales, Order, Product

BACKEND = settings.JOB_BACKEND
SOLD = (Order.Status.PAID, Order.Status.SHIPPED)


@periodic("every 10s", name="simulate customers")
@job(backend=BACKEND)
def simulate_customers(visitors: int = 3) -> int:
    """Stand in for a storefront: each visitor orders something, and most pay."""
    placed = 0
    for _ in range(visitors):
        with transaction.atomic():
            in_stock = Product.objects.select_for_update().filter(stock__gt=0)
            if not (product := in_stock.order_by("?").first()):
                break
            quantity = random.randint(1, min(product.stock, 3))
            product.stock -= quantity
            product.save(update_fields=["stock"])
            order = Order.objects.create(
                email=f"customer{random.randrange(40)}@example.com",
                product=product,
                quantity=quantity,
                total=product.price * quantity,
                status=Order.Status.PAID if random.random() < 0.8 else Order.Status.UNPAID,
            )
            if order.status == Order.Status.PAID:
                send_receipt.enqueue(order.pk)  # commits with the order, or not at all
        print(f"{order}: {quantity} of {product}, {order.status}")
        placed += 1
    return placed


@job(backend=BACKEND, retries=3, retry_delay="5s", rate_limit="2/s")
def send_receipt(order_id: int) -> None:
    """Mail an order's receipt, no faster than the mail provider allows."""
    order = Order.objects.get(pk=order_id)
    if order.receipt_sent_at is None:
        text = f"Thank you for ordering {order.quantity} of {order.product}: EUR {order.total}."
        send_mail(f"Your receipt for order {order.pk}", text, None, [order.email])
        Order.objects.filter(pk=order_id).update(receipt_sent_at=timezone.now())


@periodic("every 30s", name="ship paid orders")
@job(backend=BACKEND)
def ship_paid_orders() -> int:
    """Mark the paid orders as shipped."""
    return Order.objects.filter(status=Order.Status.PAID).update(status=Order.Status.SHIPPED)


@periodic("*/2 * * * *", name="cancel unpaid orders", kwargs={"after_minutes": 5})
@job(backend=BACKEND)
def cancel_unpaid_orders(after_minutes: int) -> int:
    """Cancel orders that were never paid, and put their goods back on the shelf."""
    cutoff = timezone.now() - timedelta(minutes=after_minutes)
    with transaction.atomic():
        unpaid = Order.objects.filter(status=Order.Status.UNPAID, placed_at__lt=cutoff)
        orders = list(unpaid.select_for_update())
        for order in orders:
            Product.objects.filter(pk=order.product_id).update(stock=F("stock") + order.quantity)
            order.status = Order.Status.CANCELLED
            order.save(update_fields=["status"])
    return len(orders)


@periodic("*/5 * * * *", name="top up empty shelves", kwargs={"below": 10})
@periodic("0 6 * * mon-fri", name="morning delivery", kwargs={"below": 50})
@job(backend=BACKEND)
def restock(below: int, up_to: int = 60) -> int:
    """Refill the products that are running low."""
    return Product.objects.filter(stock__lt=min(below, up_to)).update(stock=up_to)


@periodic("5 0 * * *", name="daily sales", catch_up="all")
@job(backend=BACKEND, retries=2)
def total_daily_sales() -> str:
    """Total the day before this run's occurrence, so that a late run still gets its own day."""
    run = current_run()
    day = timezone.localdate(run.scheduled_for if run else None) - timedelta(days=1)
    sold = Order.objects.filter(status__in=SOLD, placed_at__date=day)
    totals = sold.aggregate(orders=Count("id"), revenue=Sum("total", default=0))
    DailySales.objects.update_or_create(day=day, defaults=totals)
    return f"{day}: {totals['orders']} orders, EUR {totals['revenue']:.2f}"


@periodic("every 1m", name="rebuild recommendations", jitter="10s")
@job(backend=BACKEND, timeout="30s")
def rebuild_recommendations() -> int:
    """Find what each product's buyers also buy. The timeout puts it in a process of its own."""
    baskets, companions = defaultdict(set), defaultdict(Counter)
    for email, product_id in Order.objects.filter(status__in=SOLD).values_list("email", "product"):
        baskets[email].add(product_id)
    for basket in baskets.values():
        for product_id, other_id in permutations(basket, 2):
            companions[product_id][other_id] += 1
    for product_id, counts in companions.items():
        Product.objects.filter(pk=product_id).update(often_bought_with=max(counts, key=counts.get))
    return len(companions)
