"""The shop's jobs. What each prints and returns is kept with its run."""

import json
import random
import time
from collections import Counter, defaultdict
from datetime import date, timedelta
from decimal import Decimal
from itertools import permutations
from typing import Annotated, Literal

from django.conf import settings
from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Count, F, Sum
from django.db.models.functions import Round
from django.utils import timezone

from django_periodic import Skip, current_run, job, periodic
from shop.models import DailySales, Order, Product, Supplier

BACKEND = settings.JOB_BACKEND
SOLD = (Order.Status.PAID, Order.Status.SHIPPED)


@periodic("every 10s", name="simulate customers")
@job(backend=BACKEND)
def simulate_customers(visitors: Annotated[int, "How many people come each time."] = 3) -> int:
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
@job(backend=BACKEND, concurrency_key="stock")
def cancel_unpaid_orders(after_minutes: Annotated[int, "How long a customer has to pay."]) -> int:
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
@periodic("every day at 06:00", name="morning delivery", kwargs={"below": 50}, calendar="warehouse")
@job(backend=BACKEND, concurrency_key="stock")
def restock(below: int, up_to: int = 60) -> int:
    """Refill the products that are running low.

    Args:
        below: A product is refilled if fewer than this are in stock.
        up_to: How many are in stock afterwards.
    """
    return Product.objects.filter(stock__lt=min(below, up_to)).update(stock=up_to, on_order=0)


def active_suppliers():
    return Supplier.objects.filter(active=True)


@periodic(
    "every day at 09:00",
    name="draft purchase order",
    for_each=active_suppliers,
    fields=lambda s: {"schedule": s.takes_orders, "timezone": s.zone, "calendar": s.country},
)
@job(backend=BACKEND, concurrency_key="stock")
def draft_purchase_order(supplier_id: int, below: int = 100) -> int:
    """Work out what to order from one supplier, on that supplier's working days."""
    low = Product.objects.filter(supplier=supplier_id, stock__lt=below)
    if not (count := low.update(on_order=below - F("stock"))):
        raise Skip("Nothing is running low.")
    return count


@periodic("after draft purchase order", name="send purchase order", for_each=active_suppliers)
@job(backend=BACKEND, retries=2, concurrency=2)
def send_purchase_order(supplier_id: int) -> None:
    """Mail one supplier its order, over at most two connections for all of them."""
    supplier = Supplier.objects.get(pk=supplier_id)
    lines = [f"{p.on_order} of {p}" for p in supplier.product_set.filter(on_order__gt=0)]
    send_mail("Purchase order", "\n".join(lines), None, [supplier.email])


@periodic("manual", name="change prices")
@job(backend=BACKEND)
def change_prices(
    percent: Annotated[Decimal, "A negative number lowers the prices."] = Decimal(2),
) -> int:
    """Change all prices by a percentage."""
    return Product.objects.update(price=Round(F("price") * (1 + percent / 100), 2))


@job(backend=BACKEND, retries=1, retry_delay="5s")
def advertise_product(
    product: str,
    place: Literal["front page", "basket", "receipt"] = "front page",
    show_price: bool = True,
) -> str:
    """Write the advertisement for one product, with its present stock.

    Args:
        product: The product's name, exactly as the shop lists it.
        place: Where customers see the advertisement.
        show_price: Whether the advertisement gives the price.
    """
    print(f"Writing the advertisement for the {place}.")
    if not (found := Product.objects.filter(name=product).first()):
        names = ", ".join(repr(each.name) for each in Product.objects.order_by("name"))
        raise LookupError(f"No product is named {product!r}. The shop sells {names}.")
    price = f" for EUR {found.price}" if show_price else ""
    return f"Try our {found}{price}. Only {found.stock} left!"


@periodic("manual", name="export orders")
@job(backend=BACKEND, retries=2)
def export_orders(
    status: Order.Status = Order.Status.SHIPPED,
    since: date | None = None,
    format: Literal["csv", "json"] = "csv",
    seconds_each: float = 2,
) -> None:
    """Print the orders for the accounts. After a shutdown it goes on with the next order.

    Args:
        status: Only the orders with this status are exported.
        since: The first day to export. Leave it empty for all days.
        format: How each order is written.
        seconds_each: The wait for each order, which stands in for a slow accounting system.
    """
    orders = Order.objects.filter(status=status)
    if since:
        orders = orders.filter(placed_at__date__gte=since)
    for order in current_run().iterate(orders):
        day = timezone.localdate(order.placed_at)
        row = {"id": order.pk, "day": str(day), "email": order.email, "total": str(order.total)}
        print(json.dumps(row) if format == "json" else ",".join(map(str, row.values())))
        time.sleep(seconds_each)


@periodic("0 * * * *", name="hourly sales")
@job(backend=BACKEND)
def total_hourly_sales() -> str:
    """Total the hour before this run's occurrence, so that a backfill gets its own hour."""
    run = current_run()
    end = run.scheduled_for if run else timezone.now()
    start = end - timedelta(hours=1)
    sold = Order.objects.filter(status__in=SOLD, placed_at__gte=start, placed_at__lt=end)
    totals = sold.aggregate(orders=Count("id"), revenue=Sum("total", default=0))
    hour = f"{timezone.localtime(start):%H:%M} to {timezone.localtime(end):%H:%M}"
    return f"{hour}: {totals['orders']} orders, EUR {totals['revenue']:.2f}"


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


@periodic("after daily sales", name="mail daily sales", kwargs={"days": 1})
@periodic(
    "every month on the last day at 18:00",
    name="month-end report",
    kwargs={"days": 30},
    calendar="DE-BE",
    on_day_off="previous",
)
@job(backend=BACKEND)
def mail_sales(days: int) -> None:
    """Mail the owner the revenue of the last few days."""
    run = current_run()
    until = timezone.localdate(run.scheduled_for if run else None)
    period = DailySales.objects.filter(day__gte=until - timedelta(days=days), day__lt=until)
    lines = [f"{sales.day}: EUR {sales.revenue}" for sales in period.order_by("day")]
    send_mail("Sales", "\n".join(lines), None, ["owner@example.com"])


@periodic("every 1m", name="rebuild recommendations", jitter="10s")
@job(backend=BACKEND, timeout="30s", queue="heavy")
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
