"""Traces, in a real MLflow store."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agentkit import configure_tracing
from agentkit.errors import SetupError
from tests.support.calls import call
from tests.support.servers import environment

AGENT = """
import asyncio

from agentkit import DurableAgentServer, configure_tracing, start_trace
from langchain_core.runnables import RunnableLambda

assert configure_tracing()
import mlflow

app = DurableAgentServer()

@app.invoke
async def invoke(input, context):
    with start_trace(context):
        await RunnableLambda(str.upper, name="shout").ainvoke(input)
        if input == "fail":
            raise ValueError("told to")

@app.get("/traces", sync_to_thread=True)
def traces() -> str:
    mlflow.flush_trace_async_logging()
    return f"[{','.join(trace.to_json() for trace in mlflow.search_traces(return_type='list'))}]"
"""


@pytest.mark.slow
def test_each_attempt_is_a_tagged_trace_with_the_frameworks_spans(serve, tmp_path, wait_until):
    pytest.importorskip("langchain_core")
    (tmp_path / "main.py").write_text(AGENT)
    (tmp_path / ".env").write_text(f"MLFLOW_TRACKING_URI=sqlite:///{tmp_path}/traces.db\nMLFLOW_EXPERIMENT_NAME=shop")
    server = serve("main:app", cwd=tmp_path, env={"MLFLOW_DISABLE_TELEMETRY": "true", "LANGSMITH_TRACING": "false"})
    good, bad = call(server, "hi", session_id="s").json(), call(server, "fail").json()

    def both():
        stored = json.loads(server.http.get("/traces").text)
        found = {trace["info"]["tags"].get("invocation_id"): trace for trace in stored}
        return found if {good["id"], bad["id"]} <= found.keys() else None

    traces = wait_until(both)
    info = traces[good["id"]]["info"]
    assert (info["state"], info["tags"]["session_id"], info["trace_metadata"]["mlflow.trace.session"]) == (
        "OK",
        "s",
        "s",
    )
    assert {span["name"] for span in traces[good["id"]]["data"]["spans"]} == {"agent", "shout"}
    assert (traces[bad["id"]]["info"]["state"], bad["error"]["code"]) == ("ERROR", "HANDLER_ERROR")

    call(server, "the last")
    server.signal(signal.SIGTERM)
    server.wait()
    with closing(sqlite3.connect(tmp_path / "traces.db")) as store:
        assert store.execute("select count(*) from trace_info where status = 'OK'").fetchone() == (2,)


def test_unconfigured_tracing_does_not_load_mlflow(tmp_path):
    program = "import sys, agentkit\nwith agentkit.start_trace(None): print(agentkit.configure_tracing(), *sys.modules)"
    configured, *loaded = subprocess.check_output(
        [sys.executable, "-c", program], env=environment(), cwd=tmp_path
    ).split()
    assert (configured, b"mlflow" in loaded) == (b"False", False)


def test_an_experiment_without_a_server_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "shop")
    with pytest.raises(SetupError, match="set MLFLOW_TRACKING_URI"):
        configure_tracing()
