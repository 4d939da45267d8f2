"""Sets up both real SDKs as a project would. What they would send goes to a file instead."""

import json
import logging
import os
from pathlib import Path

import sentry_sdk
from django.apps import AppConfig
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport


def write_down(kind, item):
    with Path(f"{kind}.jsonl").open("a") as log:
        log.write(json.dumps(item) + "\n")


class SentryToFile(Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            if item.type in ("event", "check_in"):
                write_down(item.type, item.payload.json)


class SpansToFile(SpanExporter):
    def export(self, spans):
        for span in spans:
            write_down("span", json.loads(span.to_json()))


class Config(AppConfig):
    name, label = "tests.telemetry.site", "observed"

    def ready(self):
        # Logged errors became events by default until version 3, and still can.
        from_logs = [LoggingIntegration(event_level=logging.ERROR)] * (
            "TEST_LOG_EVENTS" in os.environ
        )
        sentry_sdk.init(
            dsn="http://key@127.0.0.1:1/1", transport=SentryToFile, integrations=from_logs
        )
        sentry_sdk.set_tag("region", "eu")
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(SpansToFile()))
        trace.set_tracer_provider(provider)
