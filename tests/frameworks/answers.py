"""More of what `turns.py` has: turns that answer several questions at once."""

import json

import pytest

from agentkit.chat.adapting import REJECTED, UNKNOWN_OUTCOME
from tests.frameworks.chats import Chat, resume_all, roles, said
from tests.frameworks.conduct import chat_with
from tests.frameworks.long_turns import failed, new_key, shown_once, texts, until_waiting, use, was_steered
from tests.support.calls import get
from tests.support.shared import error_of
from tests.support.waiting import wait_until
from tests.waiting.scripts import signal


def payments(*keys):
    return use(**dict.fromkeys(keys, "pay"))


def by_key(result, *keys):
    """The questions about the calls that have these keys."""
    asked = {each["value"]["tool_calls"][0]["arguments"]["key"]: each for each in result["interrupts"]}
    return [asked[key] for key in keys]


def outcomes_in(messages):
    """The tools' results, without the words that a framework puts ahead of a rejection."""
    return sorted(REJECTED if each.endswith(REJECTED) else each for each in said(messages))


def counts(project, *keys):
    return [len(project.runs(key)) for key in keys]


class SeveralAnswers:
    def test_each_answer_of_a_list_reaches_its_own_call(self, chat, project, model):
        yes, no, asked, given, other, remark = (new_key() for _ in range(6))
        questions = by_key(chat.say(payments(yes, no, asked, other)), other, asked, no, yes)
        edits = [{"approve": True, "arguments": {"key": key}} for key in (remark, given)]
        values = *edits, {"approve": False, "reason": "Too dear"}, True
        result = chat.answer_all(questions, *values)

        assert (result["status"], roles(result["output"])) == ("completed", [*["tool"] * 4, "assistant"])
        assert counts(project, yes, no, asked, given, other, remark) == [1, 0, 0, 1, 0, 1]
        for results in (said(result["output"]), said(model.history(yes))):
            for ending in (f"did {yes}", "Too dear", f"did {given}", f"did {remark}"):
                assert sum(each.endswith(ending) for each in results) == 1
        error_of(chat.send(resume_all(questions, *values)), 409, "STALE_INTERRUPT")

    def test_a_partial_list_repeats_the_rest_and_a_list_of_one_is_an_answer(self, chat, project):
        keys = [new_key() for _ in range(3)]
        *first, last = by_key(chat.say(payments(*keys)), *keys)
        partial = chat.answer_all(first, True, False)
        assert partial["interrupts"] == [last]

        results = outcomes_in(partial["output"] + chat.answer_all([last], True)["output"])
        assert results == sorted([f"did {keys[0]}", REJECTED, f"did {keys[2]}"])
        assert counts(project, *keys) == [1, 0, 1]

    def test_one_bad_answer_refuses_the_list_and_leaves_every_question_open(self, chat, project):
        keys = [new_key() for _ in range(3)]
        used, one, other = by_key(chat.say(payments(*keys)), *keys)
        chat.answer(used, False)
        for second, value, status, code in [
            (used, True, 409, "STALE_INTERRUPT"),
            ({"id": "invented"}, True, 409, "STALE_INTERRUPT"),
            ({"id": "\0"}, True, 409, "STALE_INTERRUPT"),
            (one, True, 422, "INVALID_INPUT"),
            (other, "yes", 422, "INVALID_INPUT"),
            (other, {"approve": True, "arguments": {"key": []}}, 422, "INVALID_INPUT"),
        ]:
            edit = {"approve": True, "arguments": {"key": f"not-{keys[1]}"}}
            error_of(chat.send(resume_all([one, second], edit, value)), status, code)
        assert counts(project, *keys) == [0, 0, 0]

        assert chat.answer_all([one, other], True, True)["status"] == "completed"
        assert counts(project, *keys, f"not-{keys[1]}") == [0, 1, 1, 0]

    def test_a_list_is_no_way_round_the_approver(self, replicas, project):
        chat, keys = Chat(*replicas, variant="supervised"), [new_key(), new_key()]
        input = resume_all(chat.say(payments(*keys))["interrupts"], True, True)
        error_of(chat.send(input), 403, "FORBIDDEN")
        assert counts(project, *keys) == [0, 0]
        assert chat.as_operator(input).json()["output"]["status"] == "completed"
        assert counts(project, *keys) == [1, 1]

    def test_a_list_answers_a_sub_agents_questions(self, replicas, project):
        chat, keys = chat_with("manager", replicas), [new_key() for _ in range(3)]
        order = json.dumps({"input": payments(*keys)}).replace("&", r"\u0026")
        result = chat.answer_all(by_key(chat.say(f"call delegate {order}"), *keys), True, False, True)
        assert (result["status"], counts(project, *keys)) == ("completed", [1, 0, 1])

    def test_a_list_is_not_taken_as_steering_but_its_turn_can_be_steered(self, chat, project):
        asked, paid = new_key(), new_key()
        questions = chat.say(use(**{asked: "buy", paid: "pay"}))["interrupts"]
        id = chat.send(input := resume_all(questions, True, True), background=True).json()["id"]
        until_waiting(chat, id)
        again, words = chat.steer(input), chat.steer("say Steered")
        signal(chat.server, id, "go", "bought")

        *results, last = texts(shown_once(chat, id))
        assert (sorted(results), last) == (["bought", f"did {paid}"], "Steered")
        assert was_steered(chat, words, id)
        assert (failed(chat, again), counts(project, paid)) == ("STALE_INTERRUPT", [1])

    @pytest.mark.parametrize("fault", [400, 503], ids=["retry_of", "Retry"])
    def test_a_retried_list_repeats_no_call(self, chat, project, model, fault):
        keys = [new_key(), new_key()]
        model.faults[keys[0]] = fault
        questions = chat.say(payments(*keys), f"stall {keys[0]}", "say Paid")["interrupts"]
        id = chat.send(resume_all(questions, True, True), background=True).json()["id"]
        if fault == 400:
            assert failed(chat, id) == "HANDLER_ERROR"
            id = chat.retry(id)

        assert sorted(texts(shown_once(chat, id))) == sorted([*(f"did {key}" for key in keys), "Paid"])
        assert counts(project, *keys) == [1, 1]

    @pytest.mark.slow
    def test_nor_does_a_crash_between_its_calls(self, replicas, project, shared_serve, model):
        [doomed] = project.serve(shared_serve, 1, model.environment)
        chat, keys = Chat(doomed), [new_key(), f"hang-{new_key()}", new_key()]
        questions = by_key(chat.say(payments(*keys)), *keys)
        id = chat.send(resume_all(questions, True, True, False), background=True).json()["id"]
        wait_until(lambda: counts(project, *keys) == [1, 1, 0])
        doomed.kill()
        chat.servers = replicas

        results = outcomes_in(chat.result(id)["output"])
        # The first call's result may or may not have been stored in time.
        assert results in [sorted([each, UNKNOWN_OUTCOME, REJECTED]) for each in (f"did {keys[0]}", UNKNOWN_OUTCOME)]
        assert (get(chat.server, id)["attempt"], counts(project, *keys)) == (2, [1, 1, 0])
