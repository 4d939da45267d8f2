from django.contrib import admin
from django.urls import path

from django_periodic.admin import register

ops = admin.AdminSite(name="ops")
register(ops)

urlpatterns = [path("admin/", admin.site.urls), path("ops/", ops.urls)]
