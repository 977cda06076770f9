"""What the log says about an attempt, and what it never says."""

import re
import signal

import psycopg
import pytest

from agentkit.store.errors import classify
from tests.support.calls import API, call, new_id, script, submit, wait_for
from tests.support.servers import ROOT
from tests.support.shared import python

FORGERY = 'a"%s\\\nERROR: forged\r\x1b[2J\x9b\u2028\u202e\u00e9'
SPELLED_OUT = r"a\"%s\\\nERROR: forged\r\x1b[2J\x9b\u2028\u202e" + "\u00e9"
LOGGING = ("import logging", "log = logging.getLogger('mine')")


def test_a_handlers_lines_are_labelled_in_its_tasks_and_threads_too(serve):
    server = serve()
    input = python(
        *LOGGING,
        "log.warning('direct', extra={'session_id': 1, 'attempt': 2})",
        "logging.warning('root')",
        "async def child(): log.warning('task')",
        "await asyncio.create_task(child())",
        "await context.step('thread', log.warning, 'thread')",
    )
    id = call(server, input, session_id="chat 1").json()["id"]
    label = f'[invocation={id} session="chat 1" attempt=1]'
    assert [line for line in server.log().splitlines() if id in line] == [
        f"WARNING: mine: {label} direct",
        f"WARNING: root: {label} root",
        f"WARNING: mine: {label} task",
        f"WARNING: mine: {label} thread",
    ]


def test_stops_and_recoveries_are_labelled(serve):
    leaving = serve(drain_timeout=0)
    id = submit(leaving, script(("hang", None), again=[]))
    leaving.signal(signal.SIGTERM)
    heir = serve()
    wait_for(heir, id)
    leaving.wait()
    assert f"[invocation={id} attempt=1] Stopping the handler" in leaving.log()
    assert f"INFO: agentkit: [invocation={id} attempt=2] Recovering after a drain." in heir.log()


def test_a_drain_does_not_take_the_label_of_the_handler_that_the_signal_interrupted(serve):
    server = serve()
    call(server, python("import signal", "signal.raise_signal(signal.SIGTERM)", "await asyncio.sleep(0.1)"))
    server.wait()
    assert "INFO: agentkit: Draining: waiting" in server.log()


@pytest.mark.parametrize("runner", ["agentkit", "uvicorn"])
def test_users_text_forges_nothing_and_no_payload_or_token_is_logged(serve, db, runner):
    server = serve(runner=runner, api_token="SECRET-token")
    server.http.headers.update({"authorization": "Bearer SECRET-token", "x-forwarded-access-token": "SECRET-user"})
    handlers_own = ["log.warning('about %s', context.session_id)"] if runner == "agentkit" else []
    input = python(*LOGGING, *handlers_own, "raise ValueError(context.session_id)")
    id = call(server, {**input, "private": "SECRET"}, session_id=FORGERY).json()["id"]

    # Postgres quotes the whole row in the DETAIL of these violations.
    db.execute("""
        alter table _invocations add check (input::text not like '%no input%');
        alter table _events add check (data::text not like '%no event%');
        alter table _results add check (result::text not like '%no result%')
    """)
    assert call(server, "SECRET no input").status_code == 422
    unstored = [
        call(server, script(("emit", {"text": "SECRET no event"}))).json()["id"],
        call(server, script(output="SECRET no result")).json()["id"],
    ]
    assert call(server, "SECRET", unknown="SECRET").status_code == 422
    assert server.http.get(f"{API}/{new_id()}", headers={"authorization": "Bearer SECRET-wrong"}).status_code == 401

    log = server.log()
    assert f'[invocation={id} session="{SPELLED_OUT}" attempt=1] The handler raised ValueError.' in log
    assert not re.search("^ERROR: forged", log, re.MULTILINE)
    assert log.replace("\n", "").isprintable()
    assert f"[invocation={unstored[0]} attempt=1] An event or a checkpoint could not be stored" in log
    assert f"[invocation={unstored[1]} attempt=1] The result was not stored" in log
    assert "SECRET" not in log


@pytest.mark.parametrize("query", ["select 'SECRET\n\"'::uuid", "select '[\"SECRET\", SECRET]'::json"])
def test_the_text_of_a_database_error_quotes_no_data(db, query):
    with pytest.raises(psycopg.DataError, match="SECRET") as caught:
        db.execute(query)
    assert re.fullmatch(r'invalid input syntax for type (json|uuid: "\.\.\.")', str(classify(caught.value)))


@pytest.mark.parametrize("runner", ["agentkit", "uvicorn"])
def test_the_manuals_own_configuration_labels_each_line_once(serve, tmp_path, runner):
    [example] = re.findall(r"```python\n(import logging.*?)```", (ROOT / "docs" / "operations.md").read_text(), re.S)
    (tmp_path / "main.py").write_text(f"{example}\nlogging.info('early')\nfrom tests.support.agent import app\n")
    server = serve("main:app", runner=runner, cwd=tmp_path)
    id = call(server, python(*LOGGING, "log.info('hello')", "1 / 0")).json()["id"]
    assert [line.split(" ", 2)[2] for line in server.log().splitlines() if id in line] == [
        f"INFO mine [invocation={id} attempt=1] hello",
        f"ERROR agentkit [invocation={id} attempt=1] The handler raised ZeroDivisionError.",
    ]
    assert "INFO root early" in server.log()
