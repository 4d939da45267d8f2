"""A project's own model, forms and view, with no URL of the admin's."""

from django import forms
from django.db import models
from django.http import HttpResponse
from django.template import RequestContext, Template
from django.test.utils import isolate_apps
from django.urls import path

from django_periodic.fields import ScheduleField, ScheduleFormField

with isolate_apps("tests.project"):

    class Tenant(models.Model):
        zone = models.CharField(max_length=64, default="Asia/Tokyo")
        schedule = ScheduleField(min_interval="24h", timezone_field="zone")

        class Meta:
            app_label = "project"

        def __str__(self):
            return self.schedule


class ReportForm(forms.Form):
    schedule = ScheduleFormField(timezone_field="zone")


ReportFormSet = forms.formset_factory(ReportForm, extra=1)
STORED = [{"schedule": "30 7 * * mon-fri", "zone": "Asia/Tokyo"}]
PAGE = """<!doctype html><meta name="viewport" content="width=device-width">{{ formset.media }}
<form method="post">{% csrf_token %}{{ formset }}<button name="save">Save</button></form>"""


def reports(request):
    formset = ReportFormSet(request.POST or None, initial=STORED)
    if formset.is_valid():
        saved = " | ".join(form.get("schedule", "") for form in formset.cleaned_data)
        return HttpResponse(f"Saved: {saved}", content_type="text/plain")
    return HttpResponse(Template(PAGE).render(RequestContext(request, {"formset": formset})))


urlpatterns = [path("reports/", reports)]
