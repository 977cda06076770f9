"""Cancelling a task withdraws its questions, whatever else is under way."""

import pytest

from agentkit.protocols.a2a.progress import CANCEL_TAG, TASK_TAG
from tests.protocols.a2a_clients import asking, calling, doing, questions, state
from tests.protocols.test_a2a import SETTINGS
from tests.support import calls

pytestmark = pytest.mark.anyio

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
    ask = "from agentkit.chat import Reply\nawait Reply(context).interrupt('size', 'Which?')\nawait asyncio.Future()"
    task = (await anext(ann.updates(doing(("python", f"import asyncio\n{ask}"))))).task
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
