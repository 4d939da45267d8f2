from django.contrib import admin

from shop.models import DailySales, Order, Product

admin.site.register(Product, list_display=["name", "price", "stock", "often_bought_with"])
admin.site.register(
    Order,
    list_display=["id", "email", "product", "total", "status", "placed_at", "receipt_sent_at"],
    list_filter=["status"],
)
admin.site.register(DailySales, list_display=["day", "orders", "revenue"])
