"""The OpenAI Agents SDK's template, and agents of other shapes beside it, on two replicas."""

import json

import pytest

from agentkit.chat.adapting import REJECTED, UNKNOWN_OUTCOME
from tests.frameworks.behaviour import Behaviour
from tests.frameworks.chats import Chat, Project, resume, roles, said
from tests.frameworks.conduct import cost_of
from tests.frameworks.long_turns import (
    long_turns_that_survive,
    new_key,
    shown_once,
    texts,
    until_waiting,
    was_steered,
)
from tests.frameworks.turns import turns_that_survive
from tests.support.calls import get, wait_for
from tests.support.postgres import connect
from tests.support.shared import error_of
from tests.support.waiting import wait_until
from tests.waiting.scripts import outcomes, signal

ADDITIONS = {
    "agent/tools.py": "from tests.frameworks.tools import APPROVED, FREE\n"
    "TOOLS += [function_tool(each, needs_approval=each in APPROVED) for each in FREE + APPROVED]",
    "runtime/adapter.py": "from tests.frameworks.openai_agents import beside\nrun = beside(run)",
}
TRANSFER = "call transfer_to_clerk"


class ChatWith(Chat):
    def __init__(self, agent, *servers):
        super().__init__(*servers, agent=agent)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("openai") / "my-agent", "openai", ADDITIONS)


@pytest.fixture(scope="module")
def runs(project):
    return lambda key: len(project.runs(key))


@pytest.fixture(scope="module")
def stored(shared_url):
    """All that the memory schema has of a chat, as text."""
    query = """select concat(state, (select json_agg(item) from agentkit_memory._items where session = key)) as text
               from agentkit_memory._sessions where session_id = %s"""
    with connect(shared_url) as db:
        yield lambda chat: "".join(row["text"] for row in db.execute(query, [chat.session_id]))


def using(tool, *keys):
    return " & ".join(f"call {tool} {json.dumps({'key': key})}" for key in keys)


def delegating(order):
    return f"call delegate {json.dumps({'input': order})}"


class TestTurns(Behaviour):
    pass


def test_a_call_that_a_model_passes_on_in_another_task_is_counted_once(replicas):
    assert ChatWith("delegating", *replicas).say(using("work", new_key()))["usage"] == cost_of(2)


def test_an_approved_call_that_had_not_begun_runs_in_the_retry(replicas, runs):
    chat, key = ChatWith("wary", replicas[0]), new_key()
    [interrupt] = chat.say(using("pay", key))["interrupts"]
    id = chat.send(resume(interrupt, True), background=True).json()["id"]
    assert (wait_for(chat.server, id)["status"], runs(key)) == ("failed", 0)

    assert said(chat.result(chat.retry(id))["output"]) == [f"did {key}"]
    assert (said(chat.result(chat.retry(id))["output"]), runs(key)) == ([f"did {key}"], 1)


def test_the_template_exports_no_trace(replicas):
    reply = ChatWith("clerk", *replicas).send({"messages": "Hi", "custom_inputs": {"exporters": True}})
    assert reply.json()["output"] == []


def test_the_session_works_with_a_bare_runner_and_shares_its_history_with_run_turn(replicas, model):
    chat = ChatWith("clerk", *replicas)
    bare = {"messages": using("work", "bare"), "custom_inputs": {"bare": True}}
    assert chat.send(bare).json()["output"] == "The tools said: did bare"
    chat.say("Second")
    chat.send({**bare, "messages": "Third, bare again"})
    history = roles(model.history("Third, bare again"))
    assert history == ["user", "assistant", "tool", "assistant", "user", "assistant", "user"]


def test_the_sdks_options_are_passed_through(replicas, runs):
    chat = ChatWith("clerk", *replicas)
    chat.say(using("work", "hooked"), custom_inputs={"hooks": True})
    assert runs("hook-work") == 1
    too_long = {"messages": f"{using('work', 'a')}\n{using('work', 'b')}", "custom_inputs": {"max_turns": 1}}
    error_of(chat.send(too_long), 500, "HANDLER_ERROR")
    assert (runs("a"), runs("b")) == (1, 0)


def test_a_handoff_carries_over_an_approval_and_the_next_turn_starts_from_the_top(replicas, model):
    chat = ChatWith("desk", *replicas)
    paused = chat.say(TRANSFER, using("pay", "handed"))
    assert roles(paused["output"]) == ["assistant", "tool", "assistant"]
    assert said(chat.answer(paused["interrupts"][0], True)["output"]) == ["did handed"]
    assert said(model.history("handed"), "system") == ["You are clerk."]
    chat.say("Who is this?")
    assert said(model.history("Who is this?"), "system") == ["You are desk."]


@pytest.mark.parametrize(("agent", "order"), [("clerk", "call reveal"), ("manager", delegating("call reveal"))])
def test_a_paused_run_gets_its_context_anew_and_never_stores_it(replicas, stored, agent, order):
    chat = ChatWith(agent, *replicas)
    [interrupt] = chat.say(order)["interrupts"]
    assert "context_meta" in stored(chat) and "a-secret" not in stored(chat)
    assert "the secret has 27 letters" in chat.answer(interrupt, True)["output"][-1]["content"]


def test_a_message_can_leave_the_approval_of_an_agent_used_as_a_tool(replicas, model, runs):
    chat = ChatWith("manager", *replicas)
    chat.say(delegating(using("pay", "nested")))
    chat.say("Forget the delegate")
    assert (said(model.history("Forget the delegate")), runs("nested")) == ([UNKNOWN_OUTCOME], 0)


@pytest.mark.parametrize(("agent", "order"), [("polite", "say darn"), ("terse", using("work", "darn"))])
def test_what_a_guardrail_refuses_stays_out_of_the_history(replicas, model, agent, order):
    chat = ChatWith(agent, *replicas)
    error_of(chat.send(order), 500, "HANDLER_ERROR")
    chat.say(f"Sorry, {agent}")
    history = model.history(f"Sorry, {agent}")
    assert "darn" not in str(said(history) + said(history, "assistant"))


def test_an_approved_call_is_stored_once_though_the_sdk_held_it_back(replicas, model):
    chat = ChatWith("terse", *replicas)
    [interrupt] = chat.say(using("pay", "held"))["interrupts"]
    assert said(chat.answer(interrupt, True)["output"]) == ["did held"]
    chat.say("After the held call")
    assert roles(model.history("After the held call")) == ["user", "assistant", "tool", "user"]


def test_a_tool_that_fails_the_turn_leaves_a_usable_history(replicas, model):
    chat = ChatWith("clerk", *replicas)
    error_of(chat.send(f"{using('work', 'before')}\ncall explode"), 500, "HANDLER_ERROR")
    chat.say("After the explosion")
    assert said(model.history("After the explosion")) == ["did before", UNKNOWN_OUTCOME]


def test_cancelling_an_approved_tool_leaves_it_spent_and_the_other_approval_open(replicas, model, runs):
    chat = ChatWith("clerk", *replicas)
    first, second = chat.say(using("pay", "hang-spent", "other"))["interrupts"]
    id = chat.send(resume(first, True), background=True).json()["id"]
    wait_until(lambda: runs("hang-spent"))
    chat.cancel(id)
    error_of(chat.send(resume(first, True)), 409, "STALE_INTERRUPT")
    assert chat.answer(second, True)["status"] == "completed"
    assert sorted(said(model.history("hang-spent"))) == [UNKNOWN_OUTCOME, "did other"]
    assert runs("hang-spent") == 1


def test_a_woken_call_keeps_its_agent_its_guardrails_and_the_callers_hooks(replicas, model, runs):
    chat, key = ChatWith("desk", *replicas), new_key()
    id = chat.start(TRANSFER, using("ask", key), custom_inputs={"hooks": True})
    until_waiting(chat, id)
    signal(chat.server, id, "go", "darn")

    assert said(shown_once(chat, id))[1:] == ["censored"]
    assert (runs("hook-ask"), said(model.history(key), "system")) == (2, ["You are clerk."])


@pytest.mark.parametrize(("agent", "answer"), [("terse", "one"), ("polite", "The tools said: one | two")])
def test_an_agent_with_an_output_guardrail_is_woken_twice(replicas, model, agent, answer):
    chat = ChatWith(agent, *replicas)
    chat.say("say Earlier")
    id = chat.start(using("ask", new_key(), new_key()))
    for attempt, value in enumerate(["one", "two"], 1):
        until_waiting(chat, id, attempt)
        signal(chat.server, id, "go", value)

    assert texts(shown_once(chat, id)) == ["one", "two", answer]
    chat.say(f"After two wakes, {agent}")
    assert said(model.history(f"After two wakes, {agent}")) == ["one", "two"]


def test_a_handed_agent_with_an_output_guardrail_waits_in_a_later_round(replicas):
    chat = ChatWith("porter", *replicas)
    id = chat.start("call transfer_to_polite", using("work", "round"), using("ask", new_key()), "say Fine")
    until_waiting(chat, id)
    signal(chat.server, id, "go", "yes")

    assert texts(shown_once(chat, id))[1:] == ["did round", "yes", "Fine"]


def test_a_tool_of_an_agent_used_as_a_tool_waits_in_memory(replicas, runs):
    chat, key = ChatWith("manager", *replicas), new_key()
    id = chat.start(delegating(using("ask", key)))
    wait_until(lambda: get(chat.server, id)["waiting_for"])
    signal(chat.server, id, "go", "yes")

    assert said(chat.result(id)["output"]) == ["The tools said: yes"]
    assert (outcomes(chat.server, id), runs(key)) == (["completed"], 1)


def test_an_input_guardrail_is_not_cut_short_by_a_wait_nor_passed_by_steering(replicas, project):
    chat, other = ChatWith("checked", *replicas), Chat(*replicas)
    id = chat.start(using("ask", key := new_key()))
    project.wait_for_run(key)
    steer = chat.steer("say Checked too")
    later = other.start(using("ask", new_key()))
    until_waiting(other, later)
    other.cancel(later)
    assert get(chat.server, id)["status"] == "active"

    project.release("check")
    until_waiting(chat, id)
    signal(chat.server, id, "go", "yes")
    assert texts(chat.result(id)["output"]) == ["yes", "The tools said: yes"]
    assert texts(chat.result(steer)["output"]) == ["Checked too"]


@pytest.mark.parametrize("options", [{}, {"max_turns": 2}, {"steering": False}], ids=str)
def test_steering_goes_to_the_agent_that_was_handed_to_if_it_may_answer(replicas, project, model, options):
    chat, key = ChatWith("desk", *replicas), new_key()
    id = chat.start(TRANSFER, using("wait_for_file", key), custom_inputs=options)
    project.wait_for_run(key)
    steer = chat.steer(f"say Steered {key}")
    project.release(key)

    assert was_steered(chat, steer, id) == (not options)
    wait_for(chat.server, id)
    assert said(model.history(f"Steered {key}"), "system") == ["You are desk." if options else "You are clerk."]


def test_a_history_whose_calls_were_stored_under_one_id_goes_on(replicas, model, sessions):
    chat, call = Chat(*replicas), {"type": "function_call", "call_id": "lookup:0", "name": "work", "arguments": "{}"}
    for text in ("one", "two"):
        output = {"type": "function_call_output", "call_id": "lookup:0", "output": text}
        sessions("append", chat.session_id, [{"role": "user", "content": "Look"}, call, output])

    chat.say("After the twins")
    assert said(model.history("After the twins")) == ["one", "two"]


def test_the_model_is_told_of_an_image_that_chat_completions_cannot_carry(replicas):
    answer = Chat(*replicas).say("call draw")["output"][-1]["content"]
    assert "A dot" in answer and "also returned an image" in answer


def test_a_model_that_is_given_by_its_name_is_followed_too(replicas):
    result = ChatWith("named", *replicas).say("quirk same-ids", using("work", "named-1", "named-2"))
    assert (said(result["output"]), result["usage"]["total_tokens"]) == (["did named-1", "did named-2"], 30)


def test_a_models_own_structured_answer_is_not_said_twice(replicas):
    result = ChatWith("typed", *replicas).say('say {"refund": 40}')
    assert (texts(result["output"]), result["final_output"]) == (['{"refund": 40}'], {"refund": 40})


def test_a_client_may_send_back_a_results_messages_and_an_image(replicas, model):
    chat = Chat(*replicas, session_id=None, variant="trusting")
    output = chat.say(using("work", "resent"))["output"]
    parts = [{"type": "text", "text": "And this?"}, {"type": "image_url", "image_url": {"url": "data:image/png;,"}}]
    messages = [{"role": "user", "content": "Earlier"}, *output, {"role": "user", "content": parts}]
    assert roles(chat.send(messages).json()["output"]["output"]) == ["assistant"]
    history = model.history("And this?")
    assert (said(history), history[-1]["content"][1]["image_url"]["url"]) == (["did resent"], "data:image/png;,")


CALL = {"id": "1", "type": "function", "function": {"name": "work", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "tool", "tool_call_id": "1", "content": "x"}, "tool_call_id"),
        ({"role": "assistant", "tool_calls": [CALL]}, "followed by its tool message"),
        ({"role": "assistant", "tool_calls": [{"id": "1"}]}, "needs an id, and a function"),
        ({"role": "user", "content": [{"type": "hologram"}]}, "must be text, an image"),
    ],
)
def test_input_that_would_spoil_the_session_is_refused(replicas, stored, message, cause):
    chat = ChatWith("clerk", *replicas)
    assert cause in error_of(chat.send([message]), 422, "INVALID_INPUT")
    assert stored(chat) == ""


def test_recovery_repeats_no_tool_and_keeps_its_place(replicas, project, model, runs, stored):
    """It ends a replica, so it comes last."""
    victim, survivor = replicas
    parallel, approved, finished, handed = (ChatWith(name, victim) for name in ("clerk", "clerk", "clerk", "desk"))
    first, second = approved.say(using("pay", "hang-approved", "unanswered"))["interrupts"]
    resumed = ChatWith("desk", victim)
    orders = TRANSFER, using("pay", "paid"), using("work", "hang-late"), using("work", "last")
    [third] = resumed.say(*orders)["interrupts"]
    ids = {
        resumed: resumed.send(resume(third, True), background=True).json()["id"],
        parallel: parallel.start(using("work", "quick", "hang-slow")),
        approved: approved.send(resume(first, True), background=True).json()["id"],
        finished: finished.start("say Said once", custom_inputs={"linger": "hang-finished"}),
        handed: handed.start(TRANSFER, using("work", "hang-handed"), using("work", "clerks")),
    }
    hanging = ("hang-slow", "hang-approved", "hang-finished", "hang-handed", "hang-late")
    wait_until(lambda: all(map(runs, hanging)) and "did quick" in stored(parallel))

    with long_turns_that_survive(replicas, project, model), turns_that_survive(replicas, project, model):
        victim.kill()

    for chat in ids:
        chat.servers = (survivor,)
    results = {chat: chat.result(id) for chat, id in ids.items()}
    assert {get(chat.server, id)["attempt"] for chat, id in ids.items()} == {2}
    assert said(results[parallel]["output"]) == ["did quick", UNKNOWN_OUTCOME]
    assert (said(results[approved]["output"]), results[approved]["interrupts"]) == ([UNKNOWN_OUTCOME], [second])
    assert said(approved.answer(second, False)["output"]) == [REJECTED]
    assert said(results[finished]["output"], "assistant") == ["Said once"]
    assert sum("Said once" in str(request["messages"]) for request in model.requests) == 1
    assert said(results[handed]["output"])[1:] == [UNKNOWN_OUTCOME, "did clerks"]
    assert said(results[resumed]["output"]) == ["did paid", UNKNOWN_OUTCOME, "did last"]
    assert {runs(key) for key in ("quick", "paid", *hanging)} == {1}
