"""Stand-ins for the other systems that examples talk to. They refuse values of the wrong kind."""

from datetime import datetime

from shop.models import Order, Tenant


class Warehouse:
    def send(self, orders):
        assert orders
        assert all(isinstance(order, Order) for order in orders)


class Billing:
    page_count = 3

    def invoices(self, page):
        return [f"invoice {page}"] if page <= self.page_count else []


class Crm:
    def contacts(self, changed_from, changed_before):
        assert changed_from is None or changed_from < changed_before
        return ["contact"]


class Tenancy:
    def activate(self, key):
        self.tenant = Tenant.objects.get(pk=key)

    def deactivate(self):
        self.tenant = None


class Marketplace:
    def __init__(self, token):
        self.token = token

    def push_orders(self):
        assert self.token


def save(records):
    assert records


def write_report(start: datetime, end: datetime):
    assert start < end


warehouse, billing, crm, tenancy = Warehouse(), Billing(), Crm(), Tenancy()
