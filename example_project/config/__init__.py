import os

# Celery is imported only when it is in use, so the shop also runs where it is not installed.
if os.environ.get("CELERY_BROKER_URL"):
    from config.celery import app as celery_app  # noqa: F401
