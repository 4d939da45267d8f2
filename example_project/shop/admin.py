from django.contrib import admin

from django_periodic import refresh
from shop.models import DailySales, Order, Product, Supplier


@admin.register(Supplier)
class SupplierAdmin(admin.ModelAdmin):
    list_display = ("name", "country", "zone", "takes_orders", "active")

    def save_model(self, request, obj, form, change):
        super().save_model(request, obj, form, change)
        refresh("draft purchase order", obj)  # at once, and not within a minute


admin.site.register(Product, list_display=["name", "price", "stock", "often_bought_with"])
admin.site.register(
    Order,
    list_display=["id", "email", "product", "total", "status", "placed_at", "receipt_sent_at"],
    list_filter=["status"],
)
admin.site.register(DailySales, list_display=["day", "orders", "revenue"])
