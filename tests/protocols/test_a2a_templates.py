"""Each framework's template, as the official A2A client sees it."""

import pytest

from tests.frameworks.chats import OPERATOR_TOKEN, Chat, Project, resume
from tests.protocols.a2a_clients import answer, calling, questions, state, texts
from tests.responses.test_templates import NEEDS_APPROVAL
from tests.support.model import Model

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

SUPERVISED = 'context, approver="operator" if context.owner == "customer" else None, trusted=False'


@pytest.fixture(scope="module")
def server(framework, shared_serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp(framework) / "my-agent"
    Project(folder, framework)
    adapter = folder / "runtime/adapter.py"
    adapter.write_text(adapter.read_text().replace("context, trusted=False", SUPERVISED))
    settings = {"protocols": "a2a", "conversations": True, "trust_proxy": True, "operator_token": OPERATOR_TOKEN}
    with Model() as model:
        yield shared_serve(app="runtime.main:app", cwd=folder, env=model.environment, **settings)


async def test_one_task_has_two_approvals_and_its_context_a_second_task(server, framework):
    async with calling(server) as ann:
        task = await ann.send("\n".join([NEEDS_APPROVAL[framework]] * 2))
        [(first, question)] = questions(task).items()
        assert (state(task), question["tool_calls"][0]["arguments"]["text"]) == ("input_required", "b")
        refused = await ann.send(answer(first, {"approve": True, "arguments": {"text": 5}}), to=task)
        assert (state(refused), list(questions(refused))) == ("input_required", [first])
        assert "arguments" in refused.status.message.parts[0].text
        [second] = questions(await ann.send(answer(first, True), to=task))
        done = await ann.send(answer(second, {"approve": False, "reason": "Once will do"}), to=task)
        assert (done.id, state(done), texts(done)[-1].count("Once will do")) == (task.id, "completed", 1)
        assert texts(await ann.get(task)) == texts(done)
        assert texts(await ann.send("say Goodbye", context=task.context_id)) == ["Goodbye"]


async def test_a_task_waits_for_the_operator_who_alone_may_approve(server, framework):
    as_operator = {"Authorization": f"Bearer {OPERATOR_TOKEN}", "X-AgentKit-Owner": "customer"}
    async with calling(server, "customer") as customer, calling(server, "boss", headers=as_operator) as operator:
        task = await customer.send(f"{NEEDS_APPROVAL[framework]}\nsay Sent")
        [id] = questions(task)
        refused = await customer.send(answer(id, True), to=task)
        assert (state(refused), refused.status.message.parts[0].metadata["code"]) == ("input_required", "FORBIDDEN")
        await operator.send(answer(id, True), to=task)
        done = await customer.get(task)
        assert (state(done), texts(done)) == ("completed", ["Sent"])


async def test_a_new_message_drops_the_approval_that_an_earlier_task_waits_for(server, framework):
    async with calling(server) as ann:
        waiting = await ann.send(NEEDS_APPROVAL[framework])
        assert texts(await ann.send("say Never mind", context=waiting.context_id)) == ["Never mind"]
        assert state(await ann.get(waiting)) == "canceled"


@pytest.mark.parametrize("owner", ["ann", "customer"])
async def test_nobody_can_approve_the_call_of_a_cancelled_task(server, framework, owner):
    async with calling(server, owner) as caller:
        task = await caller.send(NEEDS_APPROVAL[framework])
        [id], chat = questions(task), Chat(server, user=owner, session_id=task.context_id)
        assert state(await caller.cancel(task)) == "canceled"
        assert chat.server.http.get(f"/api/sessions/{task.context_id}").json()["interrupts"] == []
        for send in (chat.send, chat.as_operator):
            assert send(resume({"id": id}, True)).json()["error"]["code"] == "STALE_INTERRUPT"
        again = await caller.send(f"{NEEDS_APPROVAL[framework]}\nsay Asked anew", context=task.context_id)
        [new] = questions(again)
        assert (state(await caller.cancel(task)), new == id) == ("canceled", False)
        assert chat.as_operator(resume({"id": new}, True)).is_success
        assert texts(await caller.get(again)) == ["Asked anew"]
