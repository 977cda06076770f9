"""What a generated project does whatever its framework.

Starting a replica costs more than all of these tests, so each framework's file runs them on the two that it has.
"""

from contextlib import contextmanager

import pytest

from agentkit.chat.adapting import REJECTED, UNKNOWN_OUTCOME
from tests.frameworks.chats import Chat, fold, resume, roles, said
from tests.support.calls import call, events, follow, get
from tests.support.postgres import connect
from tests.support.shared import error_of
from tests.support.waiting import wait_until

TOOL_ROUND = ["user", "assistant", "tool"]


def work(key):
    return f'call work {{"key": "{key}"}}'


def pay(key):
    return f'call pay {{"key": "{key}"}}'


class Turns:
    """Needs a `project` whose agent has the tools `work` and `pay`."""

    @pytest.fixture
    def chat(self, replicas):
        return Chat(*replicas)

    def test_a_conversation_with_a_tool_call_goes_on_across_replicas(self, chat, project, replicas, model):
        asked, result, answer = chat.say(work("first"), "say All done")["output"]
        [made] = asked["tool_calls"]
        assert (made["type"], made["function"]) == ("function", {"name": "work", "arguments": '{"key": "first"}'})
        assert [result[field] for field in ("tool_call_id", "name", "content")] == [made["id"], "work", "did first"]
        assert (answer["role"], answer["content"]) == ("assistant", "All done")

        assert said(chat.say(work("second"))["output"], "assistant")[-1] == "The tools said: did second"
        assert roles(model.history(work("second"))) == [*TOOL_ROUND, "assistant", *TOOL_ROUND]
        assert project.runs("first") + project.runs("second") == [server.pid for server in replicas]

    def test_a_new_project_serves_its_conversations(self, chat):
        output = chat.say(work("listed"))["output"]
        loaded = chat.server.http.get(f"/api/sessions/{chat.session_id}").json()["messages"]
        assert [each["content"] for each in loaded] == [work("listed"), *(each["content"] for each in output)]

    def test_tokens_stream_ahead_of_their_message(self, chat):
        id = chat.start("say One two three")
        [message] = chat.result(id)["output"]
        deltas = [
            (each.data["message_id"], each.data["content"]) for each in events(chat.server, id) if each.type == "delta"
        ]
        assert deltas == [(message["id"], token) for token in ("One", " two", " three")]

    def test_instructions_join_the_prompt_and_a_callers_model_is_ignored(self, replicas, model):
        chat = Chat(*replicas, variant="trusting")
        chat.say("Which language?", instructions="Answer in Welsh.", model="a-costly-one")
        prompt = model.history("Which language?")[0]["content"]
        assert prompt.startswith("You are a helpful assistant") and prompt.endswith("Answer in Welsh.")
        assert model.requests[-1]["model"] == "scripted"

    def test_any_text_comes_back_in_the_next_turn(self, chat, model):
        text = "Nul \0, quotes ' \", %s and 日本語 🙂"
        chat.say(text)
        chat.say("What did I type?")
        assert said(model.history("What did I type?"), "user")[0] == text
        cut = call(chat.server, "cut \ud83d", session_id=chat.session_id).json()["output"]
        assert said(cut["output"], "assistant") == ["You said: cut \ufffd"]
        assert chat.say("Is the session well?")["status"] == "completed"

    def test_an_approval_is_given_on_another_replica_and_used_once(self, chat, project):
        paused = chat.say(pay("rent"))
        [interrupt] = paused["interrupts"]
        [asked] = interrupt["value"]["tool_calls"]
        assert (paused["status"], asked["name"], asked["arguments"]) == ("interrupted", "pay", {"key": "rent"})
        assert "true or false" in error_of(chat.send(resume(interrupt, "yes")), 422, "INVALID_INPUT")
        assert project.runs("rent") == []

        chat.servers = chat.servers[1:]
        resumed = chat.answer(interrupt, True)
        assert (resumed["status"], roles(resumed["output"])) == ("completed", ["tool", "assistant"])
        error_of(chat.send(resume(interrupt, True)), 409, "STALE_INTERRUPT")
        assert project.runs("rent") == [chat.server.pid]

    def test_answering_one_approval_leaves_the_others_open(self, chat, project):
        yes, no = chat.say(f"{pay('yes')} & {pay('no')} & {work('free')}")["interrupts"]
        assert chat.answer(yes, True)["interrupts"] == [no]
        answer = chat.answer(no, False)["output"][-1]["content"]
        assert all(outcome in answer for outcome in ("did yes", REJECTED, "did free"))
        assert [len(project.runs(key)) for key in ("yes", "no", "free")] == [1, 0, 1]

    def test_an_ordinary_message_rejects_what_was_pending(self, chat, project, model):
        [interrupt] = chat.say(pay("dropped"))["interrupts"]
        assert [each["content"] for each in chat.say("Never mind")["output"]] == ["You said: Never mind"]
        assert said(model.history("Never mind")) == [REJECTED]
        error_of(chat.send(resume(interrupt, True)), 409, "STALE_INTERRUPT")
        assert project.runs("dropped") == []

    def test_a_cancelled_tool_call_has_an_unknown_outcome_in_the_next_turn(self, chat, project, model):
        id = chat.start(work("hang-cancelled"))
        project.wait_for_run("hang-cancelled")
        chat.cancel(id)
        chat.say("After the cancel")
        assert said(model.history("After the cancel")) == [UNKNOWN_OUTCOME]
        assert len(project.runs("hang-cancelled")) == 1

    def test_a_failed_turn_leaves_its_tools_results(self, chat, model):
        error_of(chat.send(f"{work('kept')}\nfail"), 500, "HANDLER_ERROR")
        chat.say("After the failure")
        history = model.history("After the failure")
        assert (roles(history), said(history)) == ([*TOOL_ROUND, "user"], ["did kept"])

    def test_input_that_the_model_refuses_is_left_out_of_later_turns(self, chat, model, sessions):
        error_of(chat.send("poison"), 500, "HANDLER_ERROR")
        [interrupt] = chat.say(pay("unpaid"))["interrupts"]
        for _ in range(2):
            error_of(chat.send("poison"), 500, "HANDLER_ERROR")
        error_of(chat.send(resume(interrupt, True)), 409, "STALE_INTERRUPT")

        chat.say("After the refusals")

        history = model.history("After the refusals")
        assert (roles(history), said(history)) == ([*TOOL_ROUND, "user"], [REJECTED])
        transcript = str(sessions("list", chat.session_id))
        assert "poison" not in transcript and transcript.count(REJECTED) == 1

    def test_input_is_left_out_if_its_turn_was_cancelled_before_a_reply(self, chat, model):
        id = chat.start("stall unheard", "say Too late")
        wait_until(lambda: "unheard" in model.stalled)
        chat.cancel(id)
        chat.say("After the silence")
        assert roles(model.history("After the silence")) == ["user"]

    @pytest.mark.parametrize("state", ['{"other": {"turn": 1}}', '["anything"]'])
    def test_a_session_that_another_framework_wrote_can_go_on(self, chat, sessions, shared_url, state):
        made = {"id": "c", "type": "function", "function": {"name": "work", "arguments": "{}"}}
        transcript = [
            {"type": "function_call", "call_id": "left", "name": "pay", "arguments": "{}"},
            "a note",
            {"id": "1", "role": "user", "content": [{"type": "hologram"}, {"type": "text", "text": "Hi"}]},
            {"id": "2", "role": "assistant", "content": "", "tool_calls": [made, {**made, "id": "open"}]},
            {"id": "3", "role": "tool", "tool_call_id": "c", "name": "work", "content": "did it"},
        ]
        sessions("append", chat.session_id, transcript)
        with connect(shared_url) as db:
            db.execute(
                "update agentkit_memory._sessions set state = %s where session_id = %s", [state, chat.session_id]
            )

        for text in ("Taking over", "And again"):
            assert said(chat.say(text)["output"], "assistant") == [f"You said: {text}"]

    def test_owners_share_no_history_approval_or_memory(self, replicas, model):
        chat = Chat(*replicas, variant="trusting")
        stranger = Chat(*replicas, user="bob", session_id=chat.session_id, variant="trusting")
        chat.say('call save_memory {"content": "Likes rooibos"}', actor="me")
        [interrupt] = chat.say(pay("hers"))["interrupts"]

        error_of(stranger.send(resume(interrupt, True)), 409, "STALE_INTERRUPT")
        search = 'call search_memory {"query": "rooibos"}'
        assert said(stranger.say(search, actor="me")["output"]) == ["Nothing was found."]
        assert roles(model.history(search)) == TOOL_ROUND
        for order in (search, "call list_memories"):
            assert "Likes rooibos" in said(Chat(*replicas, variant="trusting").say(order, actor="me")["output"])[0]
        assert said(chat.answer(interrupt, True)["output"]) == ["did hers"]

    def test_without_a_session_a_turn_remembers_nothing_and_cannot_pause(self, replicas, model):
        chat = Chat(*replicas, session_id=None)
        assert said(chat.say(work("alone"))["output"]) == ["did alone"]
        chat.say("Anything before this?")
        assert roles(model.history("Anything before this?")) == ["user"]
        assert "session_id" in error_of(chat.send(pay("alone")), 400, "SESSION_REQUIRED")


@contextmanager
def turns_that_survive(replicas, project, model):
    """Starts turns on the first replica, which the block kills, and then checks how they went on."""
    victim, survivor = replicas
    chats = {"kept": Chat(victim), "sessionless": Chat(victim, session_id=None)}
    waiting = Chat(victim)
    [interrupt] = waiting.say(pay("later"))["interrupts"]
    approver = Chat(victim)
    [approval] = approver.say(pay("hang-refund"))["interrupts"]
    refund = approver.send(resume(approval, True), background=True).json()["id"]
    project.wait_for_run("hang-refund")
    ids = {}
    for name, chat in chats.items():
        ids[name] = chat.start(work(f"once-{name}"), f"stall {name}", "say Back again")
        with follow(chat.server, ids[name]) as live:
            next(event for event in live if event.type == "delta")

    yield

    for name, chat in chats.items():
        chat.servers = (survivor,)
        output = chat.result(ids[name])["output"]
        assert (roles(output), output[-1]["content"]) == (["assistant", "tool", "assistant"], "Back again")
        assert get(chat.server, ids[name])["attempt"] == 2
        assert project.runs(f"once-{name}") == [victim.pid]
        assert roles(model.history(f"once-{name}")) == TOOL_ROUND
        stream = [event.data for event in events(chat.server, ids[name])]
        restart = next(index for index, each in enumerate(stream) if each.get("attempt") == 2)
        assert fold(stream[:restart])[-1] == {"content": "Back", "partial": True}
    chats["kept"].say("Still there?")
    assert roles(model.history("Still there?")) == [*TOOL_ROUND, "assistant", "user"]
    waiting.servers = approver.servers = (survivor,)
    assert (said(approver.result(refund)["output"]), project.runs("hang-refund")) == ([UNKNOWN_OUTCOME], [victim.pid])
    assert said(waiting.answer(interrupt, True)["output"]) == ["did later"]


def check_unavailable_tools(server, workspace):
    """Stops the workspace's MCP server."""
    token = workspace.token_for("ann")

    def problem(token):
        return error_of(Chat(server, token=token).send("Hi"), 424, "TOOL_UNAVAILABLE")

    mine, ours = (f'The tool "{name}" in agent.toml is unavailable: its server' for name in ("mine", "ours"))
    assert problem("token-that-has-expired") == f"{mine} refused the user's credentials (HTTP 401)."
    down = "is down or cannot be reached."
    for status, cause in {404: "did not list its tools (HTTP 404).", 503: down}.items():
        workspace.failures["/api/2.0/mcp/functions/main/shop/tax"] = status
        assert problem(token) == f"{ours} {cause}"
    workspace.stop()
    assert problem(token) == f"{mine} {down}"
    assert "token-" not in server.log()
