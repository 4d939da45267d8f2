from django.contrib import admin
from django.urls import path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:django_periodic_entry_overview")),
    path("admin/", admin.site.urls),
]
