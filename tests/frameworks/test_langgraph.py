"""The LangGraph template, and graphs of other shapes beside it, on two replicas."""

import json
import signal
from importlib.util import find_spec

import pytest

from agentkit.chat.adapting import MALFORMED, REJECTED, UNKNOWN_OUTCOME
from tests.frameworks.behaviour import Behaviour
from tests.frameworks.chats import Chat, Project, fold, resume, resume_all, roles, said
from tests.frameworks.long_turns import (
    long_turns_that_survive,
    new_key,
    requests_with,
    shown_once,
    texts,
    until_waiting,
    use,
    was_steered,
)
from tests.frameworks.turns import turns_that_survive
from tests.support.calls import events, get, wait_for
from tests.support.postgres import connect
from tests.support.waiting import wait_until
from tests.waiting.scripts import outcomes
from tests.waiting.scripts import signal as send_signal

pytestmark = pytest.mark.skipif(not find_spec("langgraph"), reason="LangChain needs Python 3.11")

ADDITIONS = {
    "agent/tools.py": "from tests.frameworks.tools import APPROVED, FREE\n"
    "TOOLS += FREE + APPROVED\nNEED_APPROVAL += [each.__name__ for each in APPROVED]",
    "runtime/adapter.py": "from tests.frameworks.graphs import beside\nrun = beside(run)",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("langgraph") / "my-agent", "langgraph", ADDITIONS)


@pytest.fixture(scope="module")
def memory(shared_url):
    with connect(shared_url) as connection:
        connection.execute("set search_path = agentkit_memory")
        yield connection


def calls(**keys):
    return " & ".join(f'call {tool} {{"key": "{key}"}}' for key, tool in keys.items())


def thread_of(memory, chat):
    return memory.execute("select key from _sessions where session_id = %s", [chat.session_id]).fetchone()["key"]


def rows(memory, thread):
    return {row["number"] for row in memory.execute("select number from _graph_rows where session = %s", [thread])}


def is_stored(memory, text):
    query = "select from _graph_rows where position(%s in data) > 0"
    return memory.execute(query, [text.encode()]).rowcount


def wait_until_stored(memory, text):
    wait_until(lambda: is_stored(memory, text))


def failure(reply):
    return reply.status_code, reply.json()["error"]["code"]


class TestTurns(Behaviour):
    pass


def test_replaced_arguments_must_fit_a_json_schema_such_as_mcp_tools_have(replicas):
    chat, key = Chat(*replicas, graph="json schema"), new_key()
    [interrupt] = chat.say(use(**{new_key(): "pay"}))["interrupts"]
    assert failure(chat.send(resume(interrupt, {"approve": True, "arguments": {"key": 1}}))) == (422, "INVALID_INPUT")
    [result] = said(chat.answer(interrupt, {"approve": True, "arguments": {"key": key}})["output"])
    assert result.endswith(f"did {key}")


def test_the_transcript_has_the_messages_of_the_results(replicas, sessions):
    chat = Chat(*replicas)
    first, second = chat.say('call add {"a": 2, "b": 3}')["output"], chat.say("And twice that?")["output"]

    asked, told, _ = first
    [made] = asked["tool_calls"]
    assert told == {"id": told["id"], "role": "tool", "tool_call_id": made["id"], "name": "add", "content": "5"}
    transcript = sessions("list", chat.session_id)
    assert [each for each in transcript if each["role"] != "user"] == first + second
    assert roles(transcript) == ["user", "assistant", "tool", "assistant", "user", "assistant"]


def test_each_result_is_shown_by_the_turn_that_brings_it(replicas):
    chat = Chat(*replicas)
    paused = chat.say(calls(granted="pay", denied="pay", unasked="work"))
    yes, no = paused["interrupts"]
    id = paused["output"][0]["tool_calls"][0]["id"]
    assert yes["value"] == {"tool_calls": [{"id": id, "name": "pay", "arguments": {"key": "granted"}}]}

    assert said(paused["output"]) == ["did unasked"]
    assert said(chat.answer(yes, True)["output"]) == ["did granted"]
    assert failure(chat.send(resume(yes, True))) == (409, "STALE_INTERRUPT")
    rejected = chat.answer(no, False)
    assert (rejected["status"], roles(rejected["output"])) == ("completed", ["tool", "assistant"])
    assert REJECTED in said(rejected["output"])[0]


@pytest.mark.parametrize("value", [True, False])
def test_a_batch_of_approvals_takes_one_answer(replicas, project, value):
    chat, keys = Chat(*replicas, graph="batched"), [f"{name}_{value}" for name in ("one", "two")]
    paused = chat.say(calls(**dict.fromkeys(keys, "pay")))
    [interrupt] = paused["interrupts"]
    ids = [made["id"] for made in paused["output"][0]["tool_calls"]]
    assert [each["id"] for each in interrupt["value"]["tool_calls"]] == ids

    assert roles(chat.answer(interrupt, value)["output"]) == ["tool", "tool", "assistant"]
    assert [len(project.runs(key)) for key in keys] == [int(value)] * 2


@pytest.mark.parametrize(("graph", "sibling"), [("per call", "did sibling"), ("batched", REJECTED)])
def test_an_ordinary_message_rejects_what_was_pending(replicas, project, model, graph, sibling):
    chat = Chat(*replicas, graph=graph)
    [interrupt] = chat.say(calls(sibling="work", ignored="pay"))["interrupts"]

    assert said(chat.say("Never mind")["output"], "assistant") == ["You said: Never mind"]

    assert said(model.history("Never mind")) == [sibling, REJECTED]
    assert failure(chat.send(resume(interrupt, True))) == (409, "STALE_INTERRUPT")
    assert not project.runs("ignored")


def test_a_graphs_own_interrupts_pass_through(replicas):
    chat = Chat(*replicas, graph="interview")
    [name] = chat.say("interview")["interrupts"]
    [age] = chat.answer(name, "Ada")["interrupts"]

    assert (name["value"], age["value"]) == ({"ask": "name"}, "age")
    assert failure(chat.send(resume(name, "Eve"))) == (409, "STALE_INTERRUPT")
    refusal = chat.send(resume(age, {"years": "many"}))
    assert failure(refusal) == (422, "INVALID_INPUT") and "years" in refusal.json()["detail"]
    assert said(chat.answer(age, {"years": 36})["output"], "assistant") == ["Ada is 36"]


def test_a_cancelled_turn_keeps_the_result_that_it_had(replicas, project, model, memory, sessions):
    chat = Chat(*replicas)
    id = chat.start(calls(stored="work", hang_cancelled="work"))
    project.wait_for_run("hang_cancelled")
    wait_until_stored(memory, "did stored")
    chat.cancel(id)

    assert roles(chat.say("After the cancel")["output"]) == ["assistant"]

    assert said(model.history("After the cancel")) == ["did stored", UNKNOWN_OUTCOME]
    transcript = sessions("list", chat.session_id)
    assert roles(transcript) == ["user", "assistant", "tool", "tool", "user", "assistant"]
    assert said(transcript) == ["did stored", UNKNOWN_OUTCOME]
    assert len(project.runs("stored")) == len(project.runs("hang_cancelled")) == 1


def test_an_approved_call_that_was_cut_short_is_not_called_rejected(replicas, project, model):
    chat = Chat(*replicas)
    approved, _ = chat.say(calls(hang_approved="pay", unanswered="pay"))["interrupts"]
    id = chat.send(resume(approved, True), background=True).json()["id"]
    project.wait_for_run("hang_approved")
    chat.cancel(id)

    assert failure(chat.send(resume(approved, True))) == (409, "STALE_INTERRUPT")
    chat.say("Did it work?")
    assert said(model.history("Did it work?")) == [UNKNOWN_OUTCOME, REJECTED]


def test_an_approved_call_that_failed_needs_a_new_approval(replicas, project, model):
    chat = Chat(*replicas, graph="per call")
    (project.folder / "bomb.go").touch()
    bomb, other = chat.say(calls(bomb="explode", other="pay"))["interrupts"]
    assert failure(chat.send(resume(bomb, True))) == (500, "HANDLER_ERROR")

    [again] = chat.answer(other, True)["interrupts"]

    assert again["value"] == bomb["value"] and again["id"] != bomb["id"]
    assert len(project.runs("bomb")) == 1
    chat.say("Leave it")
    assert said(model.history("Leave it")) == ["did other", UNKNOWN_OUTCOME]


@pytest.mark.parametrize("graph", ["nested", "appending", "deltas and model"])
def test_refused_input_is_left_out_whatever_the_graph_and_in_a_fork(replicas, model, sessions, graph):
    chat, fork = Chat(*replicas, graph=graph), Chat(*replicas, graph=graph)
    chat.say("say Before")
    assert failure(chat.send("poison")) == (500, "HANDLER_ERROR")
    sessions("fork", chat.session_id, fork.session_id)

    for each in (chat, fork):
        each.say("say After")
        each.say("Later")
        texts = [message["content"] for message in model.history("Later")]
        assert texts == ["say Before", "Before", "say After", "After", "Later"]


def test_input_that_was_recorded_but_never_checkpointed_is_left_out_too(replicas, project, sessions):
    chat = Chat(*replicas, graph="stalling")
    chat.say("ask")
    id = chat.start("stall")
    pid = project.wait_for_run("stall")
    Chat(*(each for each in replicas if each.pid != pid)).cancel(id)
    (project.folder / "stall.go").touch()

    assert said(chat.say("again")["output"], "assistant") == ["ask again"]
    assert said(sessions("list", chat.session_id), "user") == ["ask", "again"]


def test_input_stays_if_a_subgraph_had_replied_to_it(replicas, model):
    chat = Chat(*replicas, graph="nested")
    assert failure(chat.send(f"{calls(early='work')}\nfail")) == (500, "HANDLER_ERROR")

    chat.say("After the subgraph")
    assert roles(model.history("After the subgraph")) == ["user", "user"]


def test_a_history_in_the_input_must_pair_its_calls_and_is_not_output(replicas):
    chat, user = Chat(*replicas, variant="trusting"), {"role": "user", "content": "Hello"}
    made = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    asked, told = {"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "c", "content": "5"}

    for messages in ([user, asked], [user, asked, user], [told], [{"role": "tool", "content": "5"}]):
        assert failure(chat.send(messages)) == (422, "INVALID_INPUT")
    assert roles(chat.send([user, asked, told, user]).json()["output"]["output"]) == ["assistant"]


@pytest.mark.parametrize(("graph", "tries"), [("per call", 3), ("appending", 1)])
def test_malformed_calls_that_cannot_be_corrected_fail_the_turn_but_not_the_session(replicas, model, graph, tries):
    chat = Chat(*replicas, graph=graph)
    assert failure(chat.send("\n".join(["call work }{"] * 5))) == (502, "MALFORMED_TOOL_CALL")

    assert said(chat.say(name := new_key())["output"], "assistant") == [f"You said: {name}"]
    assert said(model.history(name)) == [MALFORMED] * tries


def test_a_malformed_call_beside_a_sound_one_gets_a_result_from_a_plain_tool_node_too(replicas, model):
    chat, name = Chat(*replicas, graph="by hand"), new_key()
    chat.say(f'{calls(**{name: "work"})} & call work {{"key": "cut')

    assert sorted(said(model.history(name))) == [MALFORMED, f"did {name}"]


def test_an_answer_reaches_the_call_that_asked_and_a_second_asker_fails_the_turn(replicas, project, model):
    chat, slow, quick = Chat(*replicas, graph="by hand"), f"slow-{new_key()}", new_key()
    [question] = chat.say(use(**{slow: "confirm", quick: "confirm"}))["interrupts"]
    assert question["value"] == quick

    refusal = chat.send(resume(question, "yes"))
    assert failure(refusal) == (500, "PARALLEL_INTERRUPTS") and "Send" in refusal.json()["detail"]
    assert failure(chat.send(resume(question, "yes"))) == (409, "STALE_INTERRUPT")
    assert wait_for(chat.server, chat.retry(refusal.json()["id"]))["error"]["code"] == "PARALLEL_INTERRUPTS"
    assert (project.runs(slow), len(project.runs(quick))) == ([], 1)
    chat.say(f"After {quick}")
    assert said(model.history(f"After {quick}")) == [REJECTED, UNKNOWN_OUTCOME]


@pytest.mark.parametrize("kind", ["", "_in_a_thread"])
def test_one_asker_among_a_plain_tool_nodes_calls_gets_its_answer(replicas, kind):
    chat, free, asking = Chat(*replicas, graph="by hand"), new_key(), new_key()
    [question] = chat.say(use(**{free: f"work{kind}", asking: f"confirm{kind}"}))["interrupts"]

    first, second = said(chat.answer(question, "yes")["output"])
    assert first == f"did {free}" and asking in second and second.endswith("yes")


def test_calls_that_have_tasks_of_their_own_can_each_ask(replicas):
    chat, keys = Chat(*replicas, graph="per call"), [new_key(), new_key()]
    for question in chat.say(use(**dict.fromkeys(keys, "confirm")))["interrupts"]:
        assert said(chat.answer(question, question["value"])["output"]) == ["did {0} on {0}".format(question["value"])]


def test_one_list_answers_a_tools_own_question_and_an_approval(replicas, project):
    chat, asking, paid = Chat(*replicas, graph="per call"), new_key(), new_key()
    questions = chat.say(use(**{asking: "confirm", paid: "pay"}))["interrupts"]
    result = chat.answer_all(questions, *("yes" if each["value"] == asking else True for each in questions))
    assert said(result["output"]) == [f"did {asking} on yes", f"did {paid}"]


def test_a_list_is_held_to_each_response_schema_before_any_node_runs(replicas, project):
    chat, key = Chat(*replicas, graph="survey"), new_key()
    questions = sorted(chat.say("Go")["interrupts"], key=lambda each: each["value"])
    refusal = chat.send(resume_all(questions, {"number": "many"}, key))
    assert (failure(refusal), project.runs(key)) == ((422, "INVALID_INPUT"), [])
    assert said(chat.answer_all(questions, {"number": 2}, key)["output"], "assistant") == ["2", f"did {key}"]


def test_a_validator_that_refuses_one_of_a_list_reopens_no_answer_that_may_have_been_used(replicas):
    chat = Chat(*replicas, graph="survey")
    even, key = sorted(chat.say("Go")["interrupts"], key=lambda each: each["value"])
    refusal = chat.send(resume_all([even, key], {"number": 1}, new_key()))
    assert failure(refusal) == (422, "INVALID_INPUT") and "may have been used" in refusal.json()["detail"]
    assert failure(chat.send(resume(key, new_key()))) == (409, "STALE_INTERRUPT")
    assert "2" in said(chat.answer(even, {"number": 2})["output"], "assistant")


def test_an_approved_call_goes_on_after_the_agent_that_it_runs_has_asked(replicas, project):
    chat, name = Chat(*replicas, graph="gated manager"), new_key()
    [outer] = chat.say(f"call delegate {json.dumps({'input': calls(**{name: 'pay'})})}")["interrupts"]
    [inner] = chat.answer(outer, True)["interrupts"]

    assert said(chat.answer(inner, True)["output"]) == [f"The tools said: did {name}"]


@pytest.mark.parametrize(
    ("graph", "tool"), [("batched", "pay"), ("nested", "pay"), ("by hand", "confirm"), ("reviewed", "work")]
)
def test_however_a_call_was_approved_it_is_not_run_again(replicas, project, graph, tool):
    chat, name = Chat(*replicas, graph=graph), f"hang-{new_key()}"
    [question] = chat.say(use(**{name: tool}))["interrupts"]
    id = chat.send(resume(question, True), background=True).json()["id"]
    project.wait_for_run(name)
    chat.cancel(id)

    assert said(wait_for(chat.server, chat.retry(id))["output"]["output"]) == [UNKNOWN_OUTCOME]
    assert len(project.runs(name)) == 1


def test_a_decision_that_the_agent_does_not_allow_leaves_the_question_as_it_was(replicas):
    chat, name = Chat(*replicas, graph="unedited"), new_key()
    [question] = chat.say(use(**{name: "pay"}))["interrupts"]
    edit = {"approve": True, "reason": "Less", "arguments": {"key": "other"}}

    assert failure(chat.send(resume(question, edit))) == (422, "INVALID_INPUT")
    assert said(chat.answer(question, True)["output"]) == [f"did {name}"]


def test_a_batch_takes_new_arguments_only_if_it_is_of_one_call(replicas, project):
    chat, name = Chat(*replicas, graph="batched"), new_key()
    edit = {"approve": True, "reason": "Less", "arguments": {"key": name}}
    [several] = chat.say(calls(unedited="pay", unedited_too="pay"))["interrupts"]
    assert "several calls" in chat.send(resume(several, edit)).json()["detail"]

    [one] = chat.say(calls(unedited="pay"))["interrupts"]
    [result] = said(chat.answer(one, edit)["output"])
    assert "Less" in result and result.endswith(f"did {name}") and not project.runs("unedited")


def test_what_a_tool_writes_to_the_stream_is_an_event(replicas):
    chat = Chat(*replicas, graph="nested")
    id = chat.send(calls(progress="report")).json()["id"]

    written = [event.data["data"] for event in events(chat.server, id) if event.type == "custom"]
    assert written == [{"type": "message", "done": 0.5}, "nearly", {"left": [1], "at": "here"}]


def test_words_that_a_node_does_not_keep_are_retracted_before_the_next_begins(replicas):
    chat = Chat(*replicas, graph="routed")
    chat.result(id := chat.start("say Answer"))

    stream = [event.data.get("content") for event in events(chat.server, id) if event.type in ("delta", "retract")]
    assert stream == ["Route", " A", None, "Answer"]


def test_a_declared_output_is_the_answer_of_the_turn_that_sets_it(replicas):
    chat = Chat(*replicas, graph="ruling")
    result = chat.say("rule")

    assert (result["final_output"], texts(result["output"])) == ({"verdict": "refund"}, ['{"verdict": "refund"}'])
    assert chat.say("Thanks") == {"output": [], "status": "completed"}


def test_values_that_postgres_refuses_pass_through_the_state(replicas):
    notes = Chat(*replicas, graph="notes")
    notes.say("a\0b")
    assert said(notes.say("next")["output"], "assistant") == ["Before: a\0b inf"]


def test_config_and_context_reach_the_graph_and_no_checkpoint(replicas, memory):
    assert said(Chat(*replicas, graph="greet").say("Hi")["output"], "assistant") == ["11 hello"]

    assert [bool(is_stored(memory, text)) for text in ("11 hello", "sesame", "shared")] == [True, False, False]


def test_tracers_are_given_the_sessions_id_as_the_thread(replicas):
    chat = Chat(*replicas, graph="traced")

    assert said(chat.say("Hi")["output"], "assistant") == [chat.session_id]


def test_a_subgraph_pauses_and_streams(replicas):
    chat = Chat(*replicas, graph="nested")
    [interrupt] = chat.say(calls(nested="pay"), "say Paid")["interrupts"]

    invocation = chat.send(resume(interrupt, True)).json()

    output, stream = invocation["output"]["output"], [event.data for event in events(chat.server, invocation["id"])]
    assert [each["content"] for each in output] == ["", "did nested", "Paid"]
    assert {"type": "delta", "content": "Paid", "message_id": output[-1]["id"]} in stream
    assert sorted(fold(stream), key=output.index) == output


def test_a_tools_own_call_to_the_model_is_not_streamed(replicas):
    result = Chat(*replicas, graph="per call").say('call consult {"input": "aside"}')

    assert said(result["output"]) == ["You said: aside"]


def test_a_history_stored_as_deltas_is_remembered_and_forked(replicas, sessions):
    chat, fork = Chat(*replicas, graph="deltas"), Chat(*replicas, graph="deltas")
    chat.say("one")
    sessions("fork", chat.session_id, fork.session_id)

    assert said(fork.say("two")["output"], "assistant") == ["3 messages"]


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["add_messages", "window", "deltas", "frequent snapshots"])
def test_a_session_is_the_same_on_one_replica_as_on_two_that_take_turns(replicas, shape):
    """The one has the session in memory, and the two must read what the other has stored."""
    one, two = Chat(replicas[0], shape=shape), Chat(*replicas, shape=shape)

    def output(chat, text):
        reply = chat.send(text).json()["output"]
        while reply["status"] == "interrupted":
            first = min(reply["interrupts"], key=lambda each: each["value"])
            reply = chat.send(resume(first, "yes")).json()["output"]
        return [message["content"] for message in reply["output"]]

    for text in ["say say", "edit say", "spread write", "ask remove say", "poll nest", "recall summarize", "recall"]:
        assert output(one, f"{text} say") == output(two, f"{text} say") != []


def test_a_session_takes_space_in_proportion_to_its_length(replicas, memory):
    chat, sizes = Chat(*replicas), []
    size = "select sum(octet_length(data)) as bytes from _graph_rows where session = %s"
    for _ in range(3):
        for _ in range(4):
            assert chat.send("x" * 2000).status_code == 200
        sizes.append(memory.execute(size, [thread_of(memory, chat)]).fetchone()["bytes"])

    assert sizes[2] < 3.1 * sizes[0] < 3.1 * 2 * (4 * 4000)


@pytest.mark.parametrize(("graph", "sibling"), [("nested", "work"), ("by hand", None)])
def test_a_tool_waits_in_a_subgraph_and_in_a_plain_tool_node(replicas, project, model, graph, sibling):
    chat, asked, quick = Chat(*replicas, graph=graph), new_key(), new_key()
    id = chat.start(use(**{asked: "ask"}, **({quick: sibling} if sibling else {})), "say Woken")
    until_waiting(chat, id)
    send_signal(chat.server, id, "go", "yes")

    output = wait_for(chat.server, id)["output"]["output"]
    assert (texts(output)[0], texts(output)[-1]) == ("yes", "Woken")
    assert (len(project.runs(asked)), len(project.runs(quick))) == (2, bool(sibling))
    assert requests_with(model, asked) == 2


@pytest.mark.parametrize("graph", ["by hand", "unsaved"])
def test_a_wait_stays_in_memory_if_a_wake_would_repeat_another_call(replicas, project, graph):
    chat, quick = Chat(*replicas, graph=graph), new_key()
    id = chat.start(use(**{new_key(): "ask", quick: "work"}))
    wait_until(lambda: (found := get(chat.server, id))["waiting_for"] or found["finished_at"])
    assert get(chat.server, id)["status"] == "active", chat.server.log()
    send_signal(chat.server, id, "go", "yes")

    assert said(wait_for(chat.server, id)["output"]["output"]) == ["yes", f"did {quick}"]
    assert (outcomes(chat.server, id), len(project.runs(quick))) == (["completed"], 1)


def test_each_node_has_waits_of_its_own(replicas, project):
    chat = Chat(*replicas, graph="waiting nodes")
    id = chat.start("Hi")
    for attempt, value in enumerate(["one", "two"], 1):
        until_waiting(chat, id, attempt)
        send_signal(chat.server, id, "go", value)

    assert texts(shown_once(chat, id)) == ["one", "two"]
    assert [len(project.runs(f"{which} node")) for which in ("first", "second")] == [2, 2]


@pytest.mark.parametrize(
    ("graph", "answer"), [("by hand", "1234"), ("redacting", "*"), ("limited", None), ("nested", None)]
)
def test_a_graph_is_steered_only_if_its_model_is_sure_to_come_next(replicas, project, graph, answer):
    chat, gate = Chat(*replicas, graph=graph), new_key()
    id = chat.start(use(**{gate: "wait_for_file"}))
    project.wait_for_run(gate)
    steer = chat.steer("say 1234")
    project.release(gate)

    last = wait_for(chat.server, id)["output"]["output"][-1]["content"]
    assert was_steered(chat, steer, id) == bool(answer)
    assert last == answer if answer else last != "1234"


@pytest.mark.parametrize("graph", ["per call", "batched"])
def test_a_retry_does_not_run_an_approved_call_that_failed(replicas, project, graph):
    chat, bomb = Chat(*replicas, graph=graph), new_key()
    project.release(bomb)
    [interrupt] = chat.say(use(**{bomb: "explode"}))["interrupts"]
    id = chat.send(resume(interrupt, True)).json()["id"]

    result = chat.result(chat.retry(id))

    assert len(project.runs(bomb)) == 1
    assert said(result["output"]) == [UNKNOWN_OUTCOME]


@pytest.mark.parametrize("session_id", ["", None])
def test_a_handler_that_calls_run_turn_again_goes_on_where_it_failed(replicas, sessions, session_id):
    chat = Chat(*replicas, session_id=session_id, graph="stumbling", again="yes")

    assert said(chat.say("Hi")["output"], "assistant") == ["first", "second"]
    if chat.session_id:
        assert [item["content"] for item in sessions("list", chat.session_id)] == ["Hi", "first", "second"]


def test_the_first_node_finds_its_input_in_the_transcript(replicas):
    assert said(Chat(*replicas, graph="reading back").say("Hi")["output"], "assistant") == ["Hi"]


def test_a_graph_with_breakpoints_is_refused(replicas):
    chat = Chat(*replicas, graph="breakpoint")

    assert failure(chat.send("Hi")) == (500, "HANDLER_ERROR")
    assert "Call interrupt() in the node" in chat.server.log()


def test_a_fork_has_the_history_but_not_the_approval(replicas, project, model, sessions):
    chat, fork = Chat(*replicas), Chat(*replicas)
    [interrupt] = chat.say(calls(forked="pay"))["interrupts"]

    sessions("fork", chat.session_id, fork.session_id)

    assert failure(fork.send(resume(interrupt, True))) == (409, "STALE_INTERRUPT")
    fork.say("In the fork")
    assert said(model.history("In the fork")) == [REJECTED]
    assert roles(sessions("list", fork.session_id)) == ["user", "assistant", "tool", "user", "assistant"]
    assert said(chat.answer(interrupt, True)["output"]) == ["did forked"]
    assert len(project.runs("forked")) == 1


@pytest.mark.parametrize("method", ["clear", "delete"])
def test_clear_and_delete_remove_checkpoints(replicas, model, memory, sessions, method):
    chat = Chat(*replicas)
    [interrupt] = chat.say(calls(removed="pay"))["interrupts"]
    thread = thread_of(memory, chat)
    assert rows(memory, thread)

    sessions(method, chat.session_id)

    assert not rows(memory, thread)
    assert failure(chat.send(resume(interrupt, True))) == (409, "STALE_INTERRUPT")
    chat.say("From scratch")
    assert roles(model.history("From scratch")) == ["user"]


def test_a_session_deleted_during_a_turn_leaves_no_checkpoints(replicas, project, memory, sessions):
    chat = Chat(*replicas, graph="per call")
    id = chat.start(calls(deleted="wait_for_file"))
    project.wait_for_run("deleted")
    thread = thread_of(memory, chat)

    sessions("delete", chat.session_id)
    (project.folder / "deleted.go").touch()

    assert said(chat.result(id)["output"]) == ["waited"]
    assert not rows(memory, thread)


def test_a_turn_without_a_session_leaves_nothing_once_it_is_purged(replicas, memory):
    chat = Chat(*replicas, session_id=None)
    failed = chat.send(calls(alone="pay"))
    assert failure(failed) == (400, "SESSION_REQUIRED")
    scratch = "select from agentkit._scratch where position('alone' in data) > 0"
    assert memory.execute(scratch).rowcount

    memory.execute("select agentkit.purge('0 s')")

    assert not memory.execute(scratch).rowcount
    assert not is_stored(memory, "alone")


def test_a_write_that_is_under_way_when_its_attempt_ends_is_refused(replicas, project, memory):
    chat = Chat(*replicas, graph="per call")
    id = chat.start(calls(fenced="wait_for_file"))
    project.wait_for_run("fenced")
    thread = thread_of(memory, chat)
    waiting = "select from pg_locks where relation = '_graph_rows'::regclass and not granted"

    with memory.transaction():
        memory.execute("lock _graph_rows in share mode")
        written = rows(memory, thread)
        (project.folder / "fenced.go").touch()
        wait_until(lambda: memory.execute(waiting).rowcount)
        chat.cancel(id)

    for server in replicas:
        Chat(server).say("Whatever it had begun to write has had its turn by now")
    assert rows(memory, thread) == written


def test_a_superseded_attempt_writes_no_checkpoint(replicas, project, memory):
    frozen, other = replicas
    chat = Chat(frozen, graph="per call")
    id = chat.start(calls(frozen="wait_for_file"))
    assert project.wait_for_run("frozen") == frozen.pid
    chat.servers = [other]

    frozen.signal(signal.SIGSTOP)
    try:
        (project.folder / "frozen.go").touch()
        assert roles(chat.result(id)["output"]) == ["assistant", "tool", "assistant"]
        written = rows(memory, thread_of(memory, chat))
    finally:
        frozen.signal(signal.SIGCONT)
    wait_until(lambda: "handed to another worker" in frozen.log())
    Chat(frozen).say("Whatever it had begun to write has had its turn by now")

    assert rows(memory, thread_of(memory, chat)) == written


@pytest.mark.slow
def test_turns_killed_at_any_point_go_on_without_repeating_a_finished_tool(replicas, project, model, memory, sessions):
    """It ends a replica, so it comes last."""
    doomed, survivor = replicas
    approver = Chat(doomed)
    [approval] = approver.say(calls(approved="pay"), "stall approved", "say Paid")["interrupts"]
    turns = {
        "mid reply": (Chat(doomed), [calls(mid="work"), "stall mid", "say All done"]),
        "no session": (Chat(doomed, session_id=None), [calls(lone="work"), "stall lone", "say All done"]),
        "mid tool": (Chat(doomed), [calls(quick="work", hang_slow="work")]),
        "not begun": (Chat(doomed, before="hang_start"), [calls(late="work")]),
        "ended": (Chat(doomed, after="hang_end"), [calls(ended="work")]),
        "paused": (Chat(doomed, after="hang_pause"), [calls(beside="work", waiting="pay")]),
        "asked": (Chat(doomed, graph="interview", after="hang_asked"), ["asked"]),
        "trimmed": (Chat(doomed, graph="forgetful", after="hang_trimmed"), ["Hi"]),
    }
    ids = {name: chat.start(*lines) for name, (chat, lines) in turns.items()}
    ids["approved"] = approver.send(resume(approval, True), background=True).json()["id"]
    chats = {"approved": approver, **{name: chat for name, (chat, _) in turns.items()}}
    hanging = ("slow", "start", "end", "pause", "asked", "trimmed")
    assert {project.wait_for_run(f"hang_{key}") for key in hanging} == {doomed.pid}
    wait_until(lambda: model.stalled >= {"mid", "lone", "approved"})
    wait_until_stored(memory, "did quick")

    with long_turns_that_survive(replicas, project, model), turns_that_survive(replicas, project, model):
        doomed.kill()
    for chat in chats.values():
        chat.servers = [survivor]
    results = {name: chat.result(ids[name]) for name, chat in chats.items()}

    assert {get(survivor, id)["attempt"] for id in ids.values()} == {2}
    for key in ("mid", "lone", "quick", "ended", "beside", "asked", "approved"):
        assert project.runs(key) == [doomed.pid], key
    assert (project.runs("hang_slow"), project.runs("late")) == ([doomed.pid, survivor.pid], [survivor.pid])
    texts = {name: [each["content"] for each in result["output"]] for name, result in results.items()}
    assert texts == {
        "approved": ["did approved", "Paid"],
        "mid reply": ["", "did mid", "All done"],
        "no session": ["", "did lone", "All done"],
        "mid tool": ["", "did quick", "did hang_slow", "The tools said: did quick | did hang_slow"],
        "not begun": ["", "did late", "The tools said: did late"],
        "ended": ["", "did ended", "The tools said: did ended"],
        "paused": ["", "did beside"],
        "asked": [],
        "trimmed": ["first", "second"],
    }
    assert said(chats["paused"].answer(results["paused"]["interrupts"][0], True)["output"]) == ["did waiting"]
    chats["mid reply"].say("After the crash")
    assert roles(model.history("After the crash")) == ["user", "assistant", "tool", "assistant", "user"]
    assert roles(sessions("list", chats["mid reply"].session_id)) == [
        *roles(model.history("After the crash")),
        "assistant",
    ]
