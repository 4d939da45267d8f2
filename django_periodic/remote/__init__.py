"""The code that runs in a Celery or django.tasks worker, to execute and report our runs."""
