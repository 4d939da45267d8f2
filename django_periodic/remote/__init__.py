"""The side of a hand-off that runs in a Celery or django.tasks worker."""
