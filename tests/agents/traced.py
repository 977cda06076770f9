"""The application with an OpenTelemetry SDK, which writes each span to the file `spans`."""

import json
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from tests.agents.apps import app

__all__ = ["app"]

exporter = ConsoleSpanExporter(
    out=Path("spans").open("a"),  # noqa: SIM115
    formatter=lambda span: json.dumps(json.loads(span.to_json())) + "\n",
)
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter))  # OTEL_BSP_SCHEDULE_DELAY says how often
trace.set_tracer_provider(provider)
