"""More of what `conduct.py` has: what must not spoil a session, or run an approved call's steps twice."""

import json

import pytest

from agentkit.chat.adapting import TOO_LARGE
from tests.frameworks.chats import resume, said
from tests.frameworks.long_turns import failed, new_key, until_waiting, use
from tests.frameworks.turns import pay, work
from tests.support.calls import get
from tests.waiting.scripts import signal


class Spoilers:
    def test_a_raw_tab_in_a_calls_arguments_is_taken_as_it_was_meant(self, chat):
        [interrupt] = chat.say(pay(key := f"{new_key()}\tx"))["interrupts"]
        assert interrupt["value"]["tool_calls"][0]["arguments"] == {"key": key}
        assert said(chat.answer(interrupt, True)["output"]) == [f"did {key}"]
        assert said(chat.say("Again")["output"], "assistant") == ["You said: Again"]

    @pytest.mark.parametrize(
        "value", ["NaN", "1e999", '"\\ud83d"', "[" * 300 + "]" * 300], ids=["NaN", "inf", "half an emoji", "deep"]
    )
    def test_arguments_that_only_python_takes_for_json_are_not_run(self, chat, project, value):
        refused, name = new_key(), new_key()
        refusal, result = said(chat.say(f'call work {{"key": "{refused}", "more": {value}}}', work(name))["output"])
        assert "JSON" in refusal and (result, project.runs(refused)) == (f"did {name}", [])
        assert said(chat.say("Again")["output"], "assistant") == ["You said: Again"]

    @pytest.mark.parametrize("as_part", [False, True])
    def test_half_an_emoji_in_a_tools_result_is_replaced_for_the_model(self, chat, as_part):
        output = chat.say(f"call cut_short {json.dumps({'as_part': as_part})}")["output"]
        assert output[-1]["content"] == "The tools said: Thanks \ufffd"
        assert said(chat.say("Again")["output"], "assistant") == ["You said: Again"]

    def test_an_emoji_that_is_split_between_two_tokens_is_whole_in_the_history(self, chat, model):
        chat.say("quirk split-emoji", work(name := new_key()), "say Done")
        chat.say(f"After {name}")
        assert said(model.history(f"After {name}"), "assistant") == ["\U0001f600", "\U0001f600Done"]

    def test_the_model_is_told_of_a_result_that_is_too_large_to_store(self, chat, model):
        assert said(chat.say("call dump_everything")["output"]) == [TOO_LARGE]
        chat.say(name := new_key())
        assert said(model.history(name)) == [TOO_LARGE]

    def test_a_retry_cannot_go_back_to_before_the_steps_of_an_approved_call(self, chat, project):
        [interrupt] = chat.say(use(**{(key := new_key()): "refund_later"}))["interrupts"]
        first = chat.send(resume(interrupt, True), background=True).json()["id"]
        until_waiting(chat, first)
        chat.cancel(first)
        signal(chat.server, second := chat.retry(first), "go", None)
        project.wait_for_run(key)
        until_waiting(chat, second)
        chat.cancel(second)

        assert failed(chat, stale := chat.retry(first)) == "STALE_RETRY"
        assert second in json.dumps(get(chat.server, stale)["error"])
        assert failed(chat, chat.retry(stale)) == "STALE_RETRY"
        signal(chat.server, last := chat.retry(second), "confirmed", "refunded")
        assert (said(chat.result(last)["output"]), len(project.runs(key))) == (["refunded"], 1)
