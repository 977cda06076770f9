"""Traces in MLflow. Until it is configured, nothing here does anything, or imports MLflow."""

import asyncio
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from agentkit.config import signing_in
from agentkit.errors import SetupError
from agentkit.settings import read_variable
from agentkit.telemetry import spans
from agentkit.telemetry.logs import redact

if TYPE_CHECKING:
    from agentkit.context import InvocationContext

# The frameworks whose model and tool calls become spans, and MLflow's integration for each.
_INTEGRATIONS = {"langchain_core": "mlflow.langchain", "agents": "mlflow.openai"}

_FLUSH_SECONDS = 2

_configured = False


def configure_tracing() -> bool:
    """Turns tracing on if the environment or `.env` says where traces go, and returns whether it did.

    Call it once, after importing the agent's framework.
    """
    global _configured
    uri, name, id = (read_variable(f"MLFLOW_{each}") for each in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID"))
    if not (uri or name or id):
        return False
    if not uri:  # MLflow would write to a file here, which no other replica sees and a deploy discards
        raise SetupError("An MLflow experiment is named, so set MLFLOW_TRACKING_URI too: a URL, or databricks.")
    if find_spec("mlflow") is None:
        raise SetupError("MLFLOW_TRACKING_URI is set, but MLflow is not installed. Add AgentKit's mlflow extra.")
    import mlflow

    try:
        mlflow.set_tracking_uri(uri)
        choose = partial(mlflow.set_experiment, experiment_id=id) if id else partial(mlflow.set_experiment, name)
        if (id or name) and uri.startswith("databricks"):  # MLflow signs in by itself
            signing_in.outcome(signing_in.begin(choose))
        elif id or name:
            choose()
    except mlflow.MlflowException as error:
        raise SetupError(f"Cannot use the MLflow experiment: {error.message}") from None
    for framework, integration in _INTEGRATIONS.items():
        if framework in sys.modules:
            import_module(integration).autolog()
    _configured = True
    return True


@contextmanager
def start_trace(context: "InvocationContext") -> Iterator[None]:
    """Makes what runs inside one trace, tagged with the invocation, its attempt, its session and its owner."""
    if not _configured:
        yield
        return
    import mlflow

    tags = {"invocation_id": context.invocation_id, "attempt": str(context.attempt)}
    if context.session_id:
        tags["session_id"] = context.session_id
    failure = None
    with mlflow.start_span(context._attempt.settings.name, span_type="AGENT") as span:
        mlflow.update_current_trace(
            tags=tags,
            client_request_id=context.invocation_id,
            session_id=context.session_id,
            user=context.owner or None,
        )
        try:
            yield
        except BaseException as error:
            # Left to MLflow, a cancellation would count as a success, and a user's token would be stored as it is.
            span.record_exception(redact(repr(error)))
            failure = error
    if failure is not None:
        raise failure


async def flush_traces() -> None:
    """Traces are sent in the background, and a process that a signal stops runs no exit handlers."""
    flushes = [getattr(spans.provider(), "force_flush", None)]
    if _configured:
        import mlflow

        flushes.append(mlflow.flush_trace_async_logging)
    threads = [threading.Thread(target=flush, daemon=True) for flush in flushes if flush]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _FLUSH_SECONDS
    # Users' code may have filled asyncio's executor.
    while any(thread.is_alive() for thread in threads) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
