import sys
from contextlib import suppress
from importlib import import_module

from django.apps import AppConfig
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from django_periodic.errors import ConfigurationError
from django_periodic.monitoring import watch_service
from django_periodic.signals import beat_init


class PeriodicConfig(AppConfig):
    name = "django_periodic"
    verbose_name = _("Periodic jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        import_module("django_periodic.checks")
        beat_init.connect(watch_service)
        # A worker has imported its framework by now. Other processes need not pay for it.
        if "celery" in sys.modules:
            import_module("django_periodic.remote.celery")
        if settings.is_overridden("TASKS"):  # type: ignore[misc]
            with suppress(ConfigurationError):
                import_module("django_periodic.remote.django_tasks").connect()
                if "django_periodic.task_backend" in repr(settings.TASKS):
                    import_module("django_periodic.task_backend")  # for its checks
