"""Cancelling a task withdraws its questions, whatever else is under way."""

import asyncio
import json
from contextlib import suppress

import pytest
from a2a.types import Task
from a2a.utils.errors import TaskNotCancelableError

from agentkit.protocols.a2a.progress import CANCEL_TAG, TASK_TAG
from tests.protocols.a2a_clients import asking, calling, doing, questions, state
from tests.protocols.test_a2a import SETTINGS, turns
from tests.support import calls
from tests.support.postgres import connect

pytestmark = pytest.mark.anyio

STORING = "select from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
AS_AN_ADAPTER = """
import asyncio
from pathlib import Path
from agentkit.chat.adapting import Relay
from agentkit.memory.conversation import Conversation
conversation, reply = await Conversation.open(context, context.session_id), Relay(context)
"""
ASK = """
[id] = conversation.ask({"call": "May I?"})
conversation.save()
await reply.interrupt(id, "May I?")
return reply.result()
"""
ASK_AND_HANG = """
import asyncio
from agentkit.chat import Reply
await Reply(context).interrupt("size", "Which?")
await asyncio.Future()
"""
FAIL_AT_FIRST = """
with open({ledger!r}, "a") as ledger:
    ledger.write("x")
    assert ledger.tell() > {tries}
"""
ANSWER_SLOWLY = """
folder = Path({folder!r})
(folder / "read").touch()
while not (folder / "go").exists():
    await asyncio.sleep(0.02)
conversation.answer({id!r})
conversation.save()
await context._attempt.outbox.flush()
(folder / "ran").touch()
"""


@pytest.fixture(scope="module")
def server(shared_serve):
    server = shared_serve(**{**SETTINGS, "stale_after": 30}, conversations=True)
    server.http.headers["X-Forwarded-User"] = "ann"
    return server


@pytest.fixture
async def ann(server):
    async with calling(server) as caller:
        yield caller


def still_open(server, task):
    listed = server.http.get("/api/interrupts").json()["interrupts"]
    return [each["id"] for each in listed if each["session_id"] == task.context_id]


async def test_only_the_cancelled_tasks_questions_are_withdrawn(ann, server):
    task = await ann.send(asking(size="Which?", colour="Which?"))
    await ann.send(asking(day="When?"), context=task.context_id)
    await ann.cancel(task)
    assert still_open(server, task) == ["day"]
    late = calls.call(server, {"resume": {"interrupt_id": "size", "value": "large"}}, session_id=task.context_id)
    assert late.json()["error"]["code"] == "STALE_INTERRUPT"
    await ann.send(asking(size="Which hat?"), context=task.context_id)
    await ann.cancel(task)
    assert still_open(server, task) == ["day", "size"]


async def test_so_is_the_question_of_a_task_that_is_still_running(ann, server, wait_until):
    task = (await anext(ann.updates(doing(("python", ASK_AND_HANG))))).task
    wait_until(lambda: still_open(server, task))
    assert (state(await ann.cancel(task)), still_open(server, task)) == ("canceled", [])


async def test_whoever_reads_a_task_finishes_a_cancellation_that_was_cut_short(ann, server):
    task = await ann.send(asking(size="Which?"))
    tags = {TASK_TAG: task.id, CANCEL_TAG: "true"}
    calls.submit(server, {}, session_id=task.context_id, metadata=tags, run_at="2999-01-01T00:00:00Z")
    assert (state(await ann.get(task)), still_open(server, task)) == ("canceled", [])


async def test_a_turn_that_read_the_question_just_before_cannot_act_on_it(ann, server, tmp_path, wait_until):
    task = await ann.send(doing(("python", AS_AN_ADAPTER + ASK)))
    [id] = questions(task)
    code = AS_AN_ADAPTER + ANSWER_SLOWLY.format(folder=str(tmp_path), id=id)
    late = calls.submit(server, doing(("python", code)), session_id=task.context_id)
    wait_until((tmp_path / "read").exists)
    assert state(await ann.cancel(task)) == "canceled"
    (tmp_path / "go").touch()
    assert "withdrawn" in calls.wait_for(server, late)["error"]["message"]
    assert not (tmp_path / "ran").exists()


def retry_that_asks(server, tmp_path, tries):
    """The task of a turn that asks as an adapter does, once it has failed so many times."""
    code = FAIL_AT_FIRST.format(ledger=str(tmp_path / "tries"), tries=tries) + AS_AN_ADAPTER + ASK
    id = calls.submit(server, doing(("python", code)), session_id=calls.new_id())
    for _ in range(tries):
        assert calls.wait_for(server, id)["status"] == "failed"
        id = server.http.post(calls.API, json={"id": calls.new_id(), "retry_of": id, "background": True}).json()["id"]
    return Task(id=id, context_id=calls.wait_for(server, id)["session_id"])


@pytest.mark.parametrize("tries", [1, 3])
async def test_the_question_of_a_retry_is_its_own(ann, server, tmp_path, tries):
    task = retry_that_asks(server, tmp_path, tries)
    await ann.send(doing(), context=task.context_id)
    assert (state(await ann.get(task)), len(still_open(server, task))) == ("input_required", 1)


@pytest.mark.parametrize("tries", [1, 3])
async def test_the_question_of_a_retry_is_withdrawn(ann, server, tmp_path, tries):
    task = retry_that_asks(server, tmp_path, tries)
    assert (state(await ann.cancel(task)), still_open(server, task)) == ("canceled", [])


async def test_so_are_those_that_a_cancel_through_the_http_api_has_left_open(ann, server, wait_until):
    task = (await anext(ann.updates(doing(("python", ASK_AND_HANG))))).task
    wait_until(lambda: still_open(server, task))
    server.http.post(f"{calls.API}/{task.id}/cancel")
    assert (state(await ann.get(task)), still_open(server, task)) == ("canceled", ["size"])
    assert (state(await ann.cancel(task)), still_open(server, task)) == ("canceled", [])


async def test_a_cancellation_that_an_answer_overtakes_leaves_nothing_unfinished(ann, server, shared_url, wait_until):
    task = await ann.send(asking(size="Which?"))
    answer = json.dumps({"resume": {"interrupt_id": "size", "value": "large"}})
    with connect(shared_url) as db:
        db.execute("select pg_advisory_lock(session_lock('ann', %s))", [task.context_id])
        cancelling = asyncio.create_task(ann.cancel(task))
        await asyncio.to_thread(wait_until, lambda: db.execute(STORING).rowcount)
        db.execute("select submit(gen_random_uuid(), %s::json, %s, 'ann')", [answer, task.context_id])
    with suppress(TaskNotCancelableError):  # the answer's turn may have ended
        await cancelling
    assert [each["status"] in calls.FINAL for each in turns(server, task)] == [True] * 3
