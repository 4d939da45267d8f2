"""A Celery task, as a project that comes from Celery beat has them."""

from celery import shared_task


@shared_task
def send_newsletter():
    return "sent"
