"""Spans for OpenTelemetry. Until the program has set up an SDK, nothing here imports it or makes a span."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from agentkit.telemetry.logs import redact

_PATTERNS = {
    b"traceparent": re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"),
    b"tracestate": re.compile(rb"[ -~]{1,512}"),
}
_NO_SPAN = nullcontext()


def provider() -> Any:
    """The program's tracer provider, or None if it has set none."""
    api = sys.modules.get("opentelemetry.trace")
    if not hasattr(api, "get_tracer_provider"):  # or another thread is still importing it
        return None
    assert api
    found = api.get_tracer_provider()
    return None if type(found) in (api.ProxyTracerProvider, api.NoOpTracerProvider) else found


def read_headers(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str] | None:
    """A request's trace context. One that is malformed is ignored, as the standard asks."""
    found = {
        name.decode(): value.decode()
        for name, value in headers
        if name in _PATTERNS and _PATTERNS[name].fullmatch(value)
    }
    return found if "traceparent" in found else None


def current_context() -> dict[str, str] | None:
    """That of the span which is open here, as headers."""
    if not provider():
        return None
    headers: dict[str, str] = {}
    _propagator().inject(headers)
    return headers or None


def context_of_request(incoming: dict[str, str] | None) -> dict[str, str] | None:
    """What to store with a new invocation. If no trace is under way, it starts one, so that all attempts share it."""
    if not provider():
        return incoming
    if found := current_context() or incoming:
        return found
    with span("accept"):
        return current_context()


def span(
    name: str, attributes: Mapping[str, Any] | None = None, parent: Mapping[str, str] | None = None
) -> AbstractContextManager[None]:
    """With a `parent`, even an empty one, it does not belong to the span that is open here."""
    found = provider()
    return _recorded(found.get_tracer("agentkit"), name, attributes, parent) if found else _NO_SPAN


@contextmanager
def _recorded(
    tracer: Any, name: str, attributes: Mapping[str, Any] | None, parent: Mapping[str, str] | None
) -> Iterator[None]:
    from opentelemetry.trace import StatusCode

    context = None if parent is None else _propagator().extract(parent)
    # Left to the SDK, a user's token would be recorded as it is.
    with tracer.start_as_current_span(
        name, context, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as opened:
        try:
            yield
        except Exception as error:
            opened.set_attribute("error.type", type(error).__qualname__)
            opened.set_status(StatusCode.ERROR, redact(str(error))[:1000])
            raise


def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
