from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class PeriodicConfig(AppConfig):
    name = "django_periodic"
    verbose_name = _("Periodic jobs")
    default_auto_field = "django.db.models.BigAutoField"
