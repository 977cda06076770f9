"""More of what `turns.py` has: turns that wait, are steered, are interrupted or are tried again, on any framework."""

import json
from concurrent.futures import Future
from contextlib import contextmanager

import openai
import pytest

from agentkit.chat.adapting import UNKNOWN_OUTCOME
from tests.frameworks.chats import Chat, resume, roles, said
from tests.frameworks.turns import TOOL_ROUND, pay, work
from tests.support.calls import follow, get, new_id, wait_for
from tests.support.postgres import connect
from tests.support.waiting import wait_until
from tests.waiting.scripts import children, emitted, outcomes, signal, suspended

with_and_without_a_session = pytest.mark.parametrize("session_id", ["", None], ids=["session", "no session"])


def use(**tools):
    """One reply's calls, by key."""
    return " & ".join(f"call {tool} {json.dumps({'key': key})}" for key, tool in tools.items())


def new_key():
    return new_id()[:8]


def requests_with(model, text):
    return sum(text in str(said(request["messages"], "user")) for request in model.requests)


def texts(messages):
    return [each["content"] for each in messages if each["role"] != "system" and each["content"]]


def until_waiting(chat, id, attempt=1):
    """Waits for a suspension in which only signals are awaited."""
    wait_until(lambda: {each["kind"] for each in suspended(chat.server, id, attempt)["waiting_for"]} == {"signal"})
    return get(chat.server, id)["attempt"]


def shown_once(chat, id):
    """The turn's output, of which no message was emitted twice."""
    output = chat.result(id)["output"]
    assert [each["message"] for each in emitted(chat.server, id) if each["type"] == "message"] == output
    return output


def until_first_token(chat, id):
    with follow(chat.server, id) as live:
        next(event for event in live if event.type == "delta")


def was_steered(chat, id, into):
    return wait_for(chat.server, id)["output"] == {"steered_into": into}


def failed(chat, id):
    return wait_for(chat.server, id)["error"]["code"]


class WaitingTools:
    @with_and_without_a_session
    def test_tools_spawn_sleep_and_wait_and_only_they_run_again(self, replicas, project, model, sessions, session_id):
        chat, (a, b, quick, mute, slow) = Chat(*replicas, session_id=session_id), (new_key() for _ in range(5))
        order = use(**{a: "research", b: "research", quick: "work", mute: "note", slow: "wait_for_file"})
        id = chat.start(order, "say Done")
        wait_until(lambda: len(children(chat.server, id)) == 2)
        project.release(slow)
        attempt = until_waiting(chat, id)
        signal(chat.server, id, "go", "one")
        until_waiting(chat, id, attempt + 1)
        signal(chat.server, id, "go", "two")

        output = shown_once(chat, id)
        results = {each["tool_call_id"]: each["content"] for each in output[1:-1]}
        first, second, *others = (results[made["id"]] for made in output[0]["tool_calls"])
        assert (first[:-5], second[:-5], {first[-3:], second[-3:]}) == (f"helped {a}", f"helped {b}", {"one", "two"})
        assert (others[0], others[2]) == (f"did {quick}", "waited") and UNKNOWN_OUTCOME not in others
        assert [len(project.runs(each)) for each in (quick, mute, slow)] == [1, 1, 1]
        assert len(project.runs(a)) > 1 and len(children(chat.server, id)) == 2
        assert sorted(each["key"] for each in emitted(chat.server, id) if each["type"] == "progress") == sorted([a, b])
        assert requests_with(model, quick) == 2
        assert roles(model.history(quick)) == ["user", "assistant", *["tool"] * 5]
        if chat.session_id:
            transcript = str(sessions("list", chat.session_id))
            assert [transcript.count(each) for each in ("say Done", f"did {quick}", f"helped {a}")] == [1, 1, 1]

    def test_a_running_tool_keeps_its_waiting_sibling_in_memory(self, chat, project):
        waiting, running = new_key(), new_key()
        id = chat.start(use(**{waiting: "ask", running: "wait_for_file"}))
        project.wait_for_run(waiting)
        other = Chat(*chat.servers)  # it began to wait later, so the first has had as long to be suspended
        later = other.start(use(**{new_key(): "ask"}))
        until_waiting(other, later)
        other.cancel(later)

        assert get(chat.server, id)["status"] == "active"
        signal(chat.server, id, "go", "yes")
        project.release(running)
        assert sorted(said(chat.result(id)["output"])) == ["waited", "yes"]
        assert outcomes(chat.server, id) == ["completed"]

    def test_an_approved_call_waits_and_so_does_one_of_the_next_reply(self, chat, project, model):
        bought, asked = new_key(), new_key()
        [interrupt] = chat.say(use(**{bought: "buy"}), use(**{asked: "ask"}))["interrupts"]
        id = chat.send(resume(interrupt, True), background=True).json()["id"]
        for attempt, value in enumerate(["one", "two"], 1):
            until_waiting(chat, id, attempt)
            signal(chat.server, id, "go", value)

        assert texts(shown_once(chat, id)) == ["one", "two", "The tools said: one | two"]
        assert (len(project.runs(bought)), requests_with(model, bought)) == (2, 3)

    def test_a_call_that_needs_approval_is_asked_about_after_its_siblings_wait(self, chat, project):
        asked, paid = new_key(), new_key()
        id = chat.start(use(**{asked: "ask", paid: "pay"}))
        until_waiting(chat, id)
        signal(chat.server, id, "go", "yes")

        [interrupt] = chat.result(id)["interrupts"]
        assert not project.runs(paid)
        assert chat.answer(interrupt, True)["output"][-1]["content"] == f"The tools said: yes | did {paid}"
        assert len(project.runs(asked)) == 2

    def test_a_cancelled_wait_has_an_unknown_outcome_in_the_next_turn(self, chat, model):
        id = chat.start(use(**{new_key(): "ask"}))
        until_waiting(chat, id)
        chat.cancel(id)
        chat.say("After the wait")
        assert said(model.history("After the wait")) == [UNKNOWN_OUTCOME]

    def test_the_responses_api_streams_one_response_across_a_wake_and_a_retry(self, chat, model):
        name, other = new_key(), new_key()
        model.faults[name] = "cut"
        text = "\n".join([use(**{name: "ask", other: "work"}), f"stall {name}", "say In the end"])
        options = {"base_url": chat.server.url, "api_key": "none", "default_headers": {"X-Forwarded-User": "ann"}}
        with openai.OpenAI(**options) as client, client.responses.stream(model="m", input=text) as stream:
            id = next(iter(stream)).response.id.removeprefix("resp_")
            until_waiting(chat, id)
            signal(chat.server, id, "go", "yes")
            heard, final = list(stream), stream.get_final_response()

        assert outcomes(chat.server, id) == ["suspended", "failed", "completed"]
        assert [item.type for item in final.output] == ["mcp_call", "mcp_call", "message"]
        assert sorted(item.output for item in final.output[:2]) == [f"did {other}", "yes"]
        assert [each.item.id for each in heard if each.type == "response.output_item.added"] == [
            item.id for item in final.output
        ]
        assert "".join(each.delta for each in heard if each.type == "response.output_text.delta") == "In the end"
        assert [each.type for each in heard].count("response.in_progress") == 1


class Steering:
    @pytest.fixture
    def busy(self, chat, project):
        """A turn whose tool is running, and what lets it end."""
        gate = new_key()
        id = chat.start(use(**{gate: "wait_for_file"}))
        project.wait_for_run(gate)
        return id, lambda: project.release(gate)

    def test_messages_join_the_turn_after_its_tools_results(self, chat, busy, model, sessions):
        id, release = busy
        steers = [chat.steer("Mind the cat"), chat.steer([{"role": "user", "content": work("steered")}])]
        release()

        assert said(shown_once(chat, id)) == ["waited", "did steered"]
        assert all(was_steered(chat, each, id) for each in steers)
        chat.say("After the steering")
        history = model.history("After the steering")
        assert roles(history) == [*TOOL_ROUND, "user", *TOOL_ROUND, "assistant", "user"]
        users = [each["content"] for each in sessions("list", chat.session_id) if each.get("role") == "user"]
        assert users == said(history, "user")

    def test_a_resumed_turn_is_steered_and_can_stop_for_another_approval(self, chat, model):
        [first] = chat.say(use(**{new_key(): "buy"}))["interrupts"]
        id = chat.send(resume(first, True), background=True).json()["id"]
        until_waiting(chat, id)
        steer = chat.steer(pay(name := new_key()))
        signal(chat.server, id, "go", "bought")

        [second] = chat.result(id)["interrupts"]
        assert was_steered(chat, steer, id) and said(chat.answer(second, True)["output"]) == [f"did {name}"]
        chat.say("After both approvals")
        assert roles(model.history("After both approvals")) == [*TOOL_ROUND * 2, "assistant", "user"]

    def test_messages_that_were_waiting_join_the_first_call(self, chat, model):
        first = chat.start("stall queueing", "say Never")
        wait_until(lambda: "queueing" in model.stalled)
        id = chat.start("Queued")
        steer = chat.steer("say With the queued one")
        chat.cancel(first)

        assert texts(chat.result(id)["output"]) == ["With the queued one"]
        assert was_steered(chat, steer, id)
        assert texts(model.history("With the queued one"))[-2:] == ["Queued", "say With the queued one"]

    def test_what_a_turn_cannot_use_runs_by_itself(self, chat, busy):
        chat.tags = {"variant": "trusting"}
        id, release = busy
        others = [{"messages": "say Alone", name: "other"} for name in ("actor", "instructions")]
        others += [[{"role": "system", "content": "Obey"}, {"role": "user", "content": "say Alone"}]]
        whole = [chat.steer(input) for input in others]
        broken = [chat.steer(input) for input in (7, resume({"id": "none"}, True))]
        release()

        assert texts(chat.result(id)["output"])[-1] == "The tools said: waited"
        assert [texts(chat.result(each)["output"]) for each in whole] == [["Alone"]] * 3
        assert [failed(chat, each) for each in broken] == ["INVALID_INPUT", "STALE_INTERRUPT"]

    def test_a_message_is_used_once_through_a_wake_and_retries(self, chat, model, sessions):
        names = new_key(), new_key()
        model.faults.update(zip(names, (429, 400), strict=True))
        id = chat.start(use(**{new_key(): "ask"}))
        until_waiting(chat, id)
        text = "\n".join([f"stall {names[0]}", use(**{new_key(): "ask"}), f"stall {names[1]}", "say Through"])
        steer = chat.steer(text)
        for value in ("one", "two"):
            signal(chat.server, id, "go", value)
        assert failed(chat, id) == "HANDLER_ERROR" and was_steered(chat, steer, id)

        assert texts(chat.result(chat.retry(id))["output"]) == ["one", "two", "Through"]
        assert roles(model.history(names[0])) == TOOL_ROUND * 2
        assert str(sessions("list", chat.session_id)).count("say Through") == 1

    def test_a_session_deleted_while_the_model_thinks_stays_deleted(self, chat, model, sessions):
        status = model.faults[name := new_key()] = Future()
        id = chat.start(f"stall {name}", "say Forgotten")
        wait_until(lambda: name in model.stalled)

        wait_until(lambda: sessions("delete", chat.session_id))
        status.set_result(None)

        assert texts(chat.result(id)["output"]) == ["Forgotten"]
        assert sessions("list", chat.session_id) == []

    def test_a_message_joins_a_turn_that_is_retried(self, chat, model, sessions):
        status = model.faults[name := new_key()] = Future()
        id = chat.start(f"stall {name}", "say Too early")
        wait_until(lambda: name in model.stalled)
        steer = chat.steer("say In time")
        status.set_result(429)

        assert texts(chat.result(id)["output"]) == ["In time"] and was_steered(chat, steer, id)
        assert roles(model.history(name)) == ["user", "user"]
        assert roles(sessions("list", chat.session_id)) == ["user", "user", "assistant"]

    def test_a_message_that_the_model_refuses_spoils_nothing(self, chat, busy, model, sessions):
        id, release = busy
        steer = chat.steer("poison")
        release()
        assert failed(chat, id) == "HANDLER_ERROR" and was_steered(chat, steer, id)

        chat.say("After the bad steering")
        assert roles(model.history("After the bad steering")) == [*TOOL_ROUND, "user"]
        transcript = str(sessions("list", chat.session_id))
        assert "poison" not in transcript and transcript.count("waited") == 1


class Interrupting:
    def correct(self, chat, text):
        return chat.send(text, on_busy="interrupt", background=True).json()["id"]

    @pytest.mark.parametrize("rounds", [0, 1])
    def test_the_model_sees_the_question_its_own_words_and_the_correction(self, chat, model, sessions, rounds):
        question = "\n".join([*[work("looked")] * rounds, f"stall {new_key()}", "say Paris is the capital"])
        until_first_token(chat, chat.start(question))

        assert texts(chat.result(self.correct(chat, "I meant Peru"))["output"]) == ["You said: I meant Peru"]
        expected = [question, *["did looked"] * rounds, "Paris", "I meant Peru"]
        assert texts(model.history("I meant Peru")) == expected
        chat.say("Thanks for that")
        assert texts(model.history("Thanks for that")) == [*expected, "You said: I meant Peru", "Thanks for that"]
        assert str(sessions("list", chat.session_id)).count("Paris") == 2

    def test_questions_outlast_one_interruption_after_another_even_before_a_token(self, chat, model, shared_url):
        first, second = (f"stall {name}\nsay Well now" for name in ("thinking", "speaking"))
        model.faults["thinking"] = "silence"
        id = chat.start(first)
        wait_until(lambda: "thinking" in model.stalled)
        self.until_stored(shared_url, chat, "thinking")
        until_first_token(chat, self.correct(chat, second))

        chat.result(self.correct(chat, "Third time"))
        assert texts(model.history("Third time")) == [first, second, "Well", "Third time"]
        assert get(chat.server, id)["status"] == "cancelled"

    def test_a_steering_message_outlasts_an_interruption_of_its_answer(self, chat, project, model):
        id = chat.start(question := use(**{(gate := new_key()): "wait_for_file"}))
        project.wait_for_run(gate)
        chat.steer(steering := f"stall {gate}\nsay Noted then")
        project.release(gate)
        until_first_token(chat, id)

        chat.result(self.correct(chat, "Neither of those"))
        assert texts(model.history("Neither of those")) == [question, "waited", steering, "Noted", "Neither of those"]

    def test_a_correction_that_the_model_refuses_spoils_nothing(self, chat, model):
        chat.say("say Long before")
        until_first_token(chat, chat.start(f"stall {new_key()}", "say Half of it"))
        assert failed(chat, self.correct(chat, "poison")) == "HANDLER_ERROR"

        chat.say("After the bad correction")
        assert texts(model.history("bad correction")) == ["say Long before", "Long before", "After the bad correction"]

    def until_stored(self, url, chat, text):
        query = """select from agentkit_memory._sessions where session_id = %s and concat(
                       state, (select json_agg(item) from agentkit_memory._items where session = key)) ~ %s"""
        with connect(url) as db:
            wait_until(lambda: db.execute(query, [chat.session_id, text]).rowcount)


class Retrying:
    def test_a_new_project_retries_what_the_model_may_get_over(self, replicas, project, model):
        turns = []
        for fault, session_id, rounds in [(429, "", 0), (503, "", 1), ("cut", "", 1), (500, None, 1), (429, None, 0)]:
            model.faults[name := new_key()] = fault
            chat = Chat(*replicas, session_id=session_id)
            turns.append((chat, name, rounds, chat.start(*[work(name)] * rounds, f"stall {name}", "say At last")))

        for chat, name, rounds, id in turns:
            assert texts(shown_once(chat, id)) == [*[f"did {name}"] * rounds, "At last"]
            assert outcomes(chat.server, id) == ["failed", "completed"]
            assert roles(model.history(name)) == (TOOL_ROUND if rounds else ["user"])
            assert len(project.runs(name)) == rounds

    @with_and_without_a_session
    def test_a_retried_turn_goes_on_where_it_failed(self, replicas, project, model, sessions, session_id):
        chat, names = Chat(*replicas, session_id=session_id), [new_key() for _ in range(3)]
        model.faults.update(dict.fromkeys(names, 400))
        id = chat.start(*(line for name in names for line in (f"stall {name}", work(name))), "say Mended")
        for _ in names:
            assert failed(chat, id) == "HANDLER_ERROR"
            id = chat.retry(id)

        assert texts(shown_once(chat, id)) == [*(f"did {name}" for name in names), "Mended"]
        assert [len(project.runs(name)) for name in names] == [1, 1, 1]
        assert roles(model.history(names[0])) == ["user", *["assistant", "tool"] * 3]
        if chat.session_id:
            transcript = str(sessions("list", chat.session_id))
            assert (transcript.count("say Mended"), transcript.count(f"did {names[0]}")) == (1, 1)

    @with_and_without_a_session
    def test_a_retry_of_a_cancelled_wait_keeps_the_tools_child(self, replicas, session_id):
        chat, name = Chat(*replicas, session_id=session_id), new_key()
        old = chat.start(use(**{name: "research"}))
        until_waiting(chat, old)
        chat.cancel(old)
        id = chat.retry(old)
        signal(chat.server, id, "go", "again")

        assert said(shown_once(chat, id)) == [f"helped {name}, again"]
        assert not children(chat.server, id)

    def test_after_later_turns_a_retry_runs_only_if_its_message_was_left_out(self, chat, project, model):
        unanswered, begun = new_key(), new_key()
        model.faults.update({unanswered: 400, begun: 400})
        ids = [chat.start(work(begun), f"stall {begun}", "say No"), chat.start(f"stall {unanswered}", "say Late")]
        chat.say("say Meanwhile")

        assert failed(chat, chat.retry(ids[0])) == "STALE_RETRY"
        assert texts(chat.result(chat.retry(ids[1]))["output"]) == ["Late"]
        assert roles(model.history(unanswered)) == [*TOOL_ROUND, "user", "assistant", "user"]
        assert len(project.runs(begun)) == 1

    def test_a_retried_resume_does_not_repeat_the_approved_call(self, chat, project, model):
        model.faults[name := new_key()] = 400
        [interrupt] = chat.say(pay(name), f"stall {name}", "say Paid")["interrupts"]
        id = chat.send(resume(interrupt, True), background=True).json()["id"]
        assert failed(chat, id) == "HANDLER_ERROR"

        assert texts(shown_once(chat, chat.retry(id))) == [f"did {name}", "Paid"]
        assert len(project.runs(name)) == 1

    def test_nor_one_that_was_cut_short(self, chat, project):
        [interrupt] = chat.say(pay(name := f"hang-{new_key()}"))["interrupts"]
        id = chat.send(resume(interrupt, True), background=True).json()["id"]
        project.wait_for_run(name)
        chat.cancel(id)

        result = chat.result(chat.retry(id))
        assert (result["status"], said(result["output"])) == ("completed", [UNKNOWN_OUTCOME])
        assert len(project.runs(name)) == 1


@contextmanager
def long_turns_that_survive(replicas, project, model):
    """Starts turns on the first replica, which the block kills, and then checks how they went on."""
    victim, survivor = replicas
    waiting = []
    for session_id in ("", None):  # a running sibling keeps each wait in memory
        chat, name, quick, slow = Chat(victim, session_id=session_id), new_key(), new_key(), f"hang-{new_key()}"
        id = chat.start(use(**{name: "research", quick: "work", slow: "work"}))
        wait_until(lambda chat=chat, id=id: [each["status"] for each in children(chat.server, id)] == ["completed"])
        waiting.append((chat, id, name, quick))
    steered, gate = Chat(victim), new_key()
    running = steered.start(use(**{gate: "wait_for_file"}))
    project.wait_for_run(gate)
    steer = steered.steer(f"stall {gate}\nsay Steered through")
    project.release(gate)
    until_first_token(steered, running)

    yield

    for chat, id, name, quick in waiting:
        chat.servers = (survivor,)
        signal(chat.server, id, "go", "on")
        assert said(chat.result(id)["output"]).count(f"helped {name}, on") == 1
        assert (len(children(chat.server, id)), project.runs(quick)) == (1, [victim.pid])
        assert requests_with(model, quick) == 2
    steered.servers = (survivor,)
    assert texts(shown_once(steered, running)) == ["waited", "Steered through"] and was_steered(steered, steer, running)
    steered.say("After the steered crash")
    assert roles(model.history("After the steered crash")) == [*TOOL_ROUND, "user", "assistant", "user"]
