"""The alerts, traces, log formats and backup commands of operations.md."""

import os
import re
import signal

import pytest
import yaml
from litestar.testing import TestClient
from prometheus_client.parser import text_string_to_metric_families

from tests.docs.pages import PAGES, example, quoted
from tests.docs.running import call, output_of, run, shell
from tests.support.postgres import connect, server_binaries

ALERTS = example("operations.md", "- alert:")
TRACING = example("operations.md", "set_tracer_provider")
LOG_LINE = example("operations.md", "WARNING: tools:")
OWN_FORMAT = example("operations.md", "logging.basicConfig")
BACKUP = example("operations.md", "pg_dump")
REMEMBERING = example("memory.md", "# remembering.py")

WARNS = """
import logging
from agentkit import DurableAgentServer

app = DurableAgentServer()

@app.invoke
async def invoke(input, context):
    logging.getLogger("tools").warning("The search timed out.")
"""

TAKES_A_STEP = """
from agentkit import DurableAgentServer

app = DurableAgentServer(name="shop")

@app.invoke
async def invoke(input, context):
    return await context.step("count", len, input)
"""


@pytest.mark.usefixtures("configured")
def test_the_table_of_metrics_and_the_alerts_name_what_a_scrape_has():
    with TestClient(run(REMEMBERING)["app"]) as http:
        families = list(text_string_to_metric_families(http.get("/metrics").text))
    listed = {
        re.sub(r"(_total)?(\{.*)?$", "", quoted(name)[0]): kind
        for name, kind, _ in PAGES["operations.md"].rows("Metrics")
    }
    assert listed == {family.name: family.type for family in families}

    samples = [sample for family in families for sample in family.samples]
    series = {sample.name for sample in samples}
    series |= {f'{sample.name}{{{key}="{value}"}}' for sample in samples for key, value in sample.labels.items()}
    [group] = yaml.safe_load(ALERTS.code)["groups"]
    for rule in group["rules"]:
        named = set(re.findall(r"agentkit_\w+(?:\{.*?\})?", rule["expr"]))
        assert named, rule["alert"]
        assert named <= series, rule["alert"]


def test_the_listed_spans_are_exported_in_one_trace_by_the_time_the_server_has_stopped(serve_example):
    server = serve_example(TRACING.code + TAKES_A_STEP)
    assert output_of(server.http, "hi") == 2
    server.signal(signal.SIGTERM)
    server.wait()

    listed = {quoted(row[0])[0] for row in PAGES["operations.md"].rows("Traces")}
    exported = set(re.findall(r'^    "name": "(.*)"', server.log(), re.MULTILINE))
    assert exported == {name.replace("AGENT", "shop").replace("NAME", "count") for name in listed}
    assert len(set(re.findall(r'"trace_id": "(\w+)"', server.log()))) == 1


def log_of_one_call(serve_example, setup=""):
    """The server's log, and the line that the page shows, as it is for a first attempt."""
    id, session = re.search(r'invocation=(\S+) session="(.*?)"', LOG_LINE.code).groups()
    server = serve_example(setup + WARNS)
    assert call(server.http, "hi", id=id, session_id=session).status_code == 200
    return server.log(), LOG_LINE.code.replace("attempt=2", "attempt=1")


def test_a_handlers_warning_is_printed_as_shown(serve_example):
    log, line = log_of_one_call(serve_example)
    assert line in log


def test_your_own_format_has_the_label_too(serve_example):
    log, line = log_of_one_call(serve_example, OWN_FORMAT.code)
    assert re.search(r"\d\d:\d\d:\d\d,\d+ " + re.escape(line.replace(": ", " ")), log)


@pytest.mark.usefixtures("configured")
def test_a_restored_backup_has_the_invocations_and_the_memories(database_url, empty_database_url, monkeypatch):
    with TestClient(run(REMEMBERING)["app"]) as http:
        first = call(http, "I keep bees").json()

    path = f"{server_binaries().directory}{os.pathsep}{os.environ['PATH']}"
    shell(BACKUP.code, DATABASE_URL=database_url, NEW_DATABASE_URL=empty_database_url, PATH=path)

    monkeypatch.setenv("DATABASE_URL", empty_database_url)
    with TestClient(run(REMEMBERING)["app"]) as http:
        assert call(http, "I keep bees", id=first["id"]).json() == first
        assert output_of(http, "A bee stung me") == {"related": ["I keep bees"], "notes": 2}
    with connect(empty_database_url) as restored:
        anyone = "select has_function_privilege('public', 'agentkit.submit'::regproc, 'execute') as submits"
        assert restored.execute(anyone).fetchone() == {"submits": False}
