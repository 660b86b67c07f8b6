from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from jobkeep.contrib import opentelemetry


class Refused(Exception):
    pass


def test_an_errors_type_is_its_full_name_as_in_the_exception_event(app, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(opentelemetry, "_tracer", provider.get_tracer("test"))
    opentelemetry.instrument(app)

    @app.task(max_attempts=1)
    def refuse():
        raise Refused

    refuse.enqueue()
    app.work(until_idle=True)
    span = exporter.get_finished_spans()[-1]
    assert span.status.status_code == StatusCode.ERROR
    assert (
        span.attributes["error.type"] == span.events[0].attributes["exception.type"] == f"{__name__}.Refused"
    )
