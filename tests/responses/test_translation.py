"""Whatever a handler emits becomes a stream that OpenAI's client accepts."""

import json
from datetime import datetime, timezone

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.lib.streaming.responses import ResponseStreamState
from openai.types import responses as types

from agentkit.protocols.responses.hosted import HostedCalls
from agentkit.protocols.responses.translation import Translation
from agentkit.store.records import Event, Invocation
from tests.support.calls import new_id

INVOCATION = Invocation(1, new_id(), "active", None, 1, {}, datetime.now(timezone.utc), None, None, 0, None, None, None)
RESTART = {"type": "run.started"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}

ids = st.sampled_from([None, "a", "b", 7])
texts = st.sampled_from(["", "x", "y", "xy", "xyz"])
junk = st.sampled_from([None, 1, {}, [1], [{"text": "x"}], "x", [IMAGE], [{"type": "thinking", "thinking": "x"}]])
calls = st.sampled_from("12").map(lambda id: {"id": id, "function": {"name": "f", "arguments": "{}"}})
messages = st.fixed_dictionaries(
    {"id": ids, "role": st.sampled_from(["assistant", "assistant", "tool", "user"]), "content": texts | junk},
    optional={"tool_calls": st.lists(calls, max_size=2) | junk, "tool_call_id": st.sampled_from("12") | junk},
)
chat_events = st.one_of(
    st.just(RESTART),
    st.fixed_dictionaries({"type": st.just("delta"), "message_id": ids, "content": texts | junk}),
    st.fixed_dictionaries({"type": st.just("reasoning"), "message_id": ids, "content": texts | junk}),
    st.fixed_dictionaries({"type": st.just("retract"), "message_id": ids}),
    st.fixed_dictionaries({"type": st.just("usage"), "input_tokens": junk}),
    st.fixed_dictionaries({"type": st.just("message"), "message": messages | junk}),
    st.fixed_dictionaries({"type": st.just("interrupt"), "id": ids, "value": junk}),
)
results = junk | st.fixed_dictionaries({"output": st.lists(messages, max_size=3), "interrupts": junk})


def translate(emitted, result, ending="run.completed", hosted=False):
    """Returns the stream's events, once the client's types and its stream helper have taken them."""
    stored = [RESTART, *emitted, {"type": ending, "output": result}]
    events = [Event(id, 1 if id == 1 else 2, data["type"], json.dumps(data)) for id, data in enumerate(stored, 1)]
    whole, piecemeal = (Translation(INVOCATION, hosted=HostedCalls() if hosted else None) for _ in range(2))
    stream = whole.hear(events)
    assert stream == [notice for event in events for notice in piecemeal.hear([event])]
    state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
    for notice in stream:
        name = notice["type"].replace("output_text", "text").replace(".", "_").title().replace("_", "")
        state.handle_event(getattr(types, f"{name}Event").model_validate(notice))
    return stream


def delta(text, id=None):
    return {"type": "delta", "content": text, "message_id": id}


def said(text, id=None):
    return {"id": id, "role": "assistant", "content": text}


def message(text, id=None):
    return {"type": "message", "message": said(text, id)}


def thought(text, id=None):
    return {"type": "reasoning", "content": text, "message_id": id}


def retract(id=None):
    return {"type": "retract", "message_id": id}


def tool(content):
    return {"role": "tool", "tool_call_id": "1", "content": content}


def final_of(emitted, result, ending="run.completed"):
    """The texts of the final response's messages and, in brackets, of its reasoning."""
    output = translate(emitted, result, ending)[-1]["response"]["output"]
    return [
        f"({item['summary'][0]['text']})" if item["type"] == "reasoning" else item["content"][0]["text"]
        for item in output
        if item["type"] in ("reasoning", "message")
    ]


@pytest.mark.slow
@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.lists(chat_events, max_size=12), results, st.sampled_from(["run.completed", "run.cancelled"]), st.booleans())
def test_every_item_is_opened_once_and_closed_once(emitted, result, ending, hosted):
    stream = translate(emitted, result, ending, hosted)
    added, done = (
        sorted(each["item"]["id"] for each in stream if each["type"] == f"response.output_item.{kind}")
        for kind in ("added", "done")
    )
    final = [item["id"] for item in stream[-1]["response"]["output"]]
    assert added == done == sorted(set(added))
    assert len(final) == len(set(final) & set(added))


@pytest.mark.parametrize(
    ("emitted", "result", "streamed", "final"),
    [
        ([], "ab", "ab", ["ab"]),
        ([], {"sum": 1}, '{"sum": 1}', ['{"sum": 1}']),
        ([delta("a"), delta("b")], None, "ab", ["ab"]),
        ([delta("a"), message("ab")], {"output": [said("ab")]}, "ab", ["ab"]),
        ([delta("a"), message("ab", "m")], "ab", "ab", ["ab"]),
        ([message("a"), message("a")], {"output": [said("a"), said("a")]}, "aa", ["a", "a"]),
        ([delta("a", "m"), RESTART, delta("ab", "n")], {"output": [said("abc", "n")]}, "abc", ["abc"]),
        ([delta("a"), RESTART, RESTART, message("ab")], {"output": [said("ab")]}, "ab", ["ab"]),
        ([delta("a"), RESTART, delta("x"), message("xy")], {"output": [said("xy")]}, "axy", ["xy"]),
        ([message("a", "m"), RESTART, delta("x", "m"), message("x", "m")], {"output": [said("x", "m")]}, "a", ["x"]),
        ([message("a"), RESTART, message("x")], {"output": [said("x")]}, "ax", ["x"]),
    ],
)
def test_the_final_text_is_said_once(emitted, result, streamed, final):
    stream = translate(emitted, result)
    assert "".join(each["delta"] for each in stream if each["type"] == "response.output_text.delta") == streamed
    assert [item["content"][0]["text"] for item in stream[-1]["response"]["output"]] == final


def test_only_the_questions_of_the_result_are_left_to_answer():
    old, new = ({"type": "interrupt", "id": id, "value": id} for id in ("old", "new"))
    stream = translate([old, RESTART, new], {"output": [], "interrupts": [new]})
    assert [item["arguments"] for item in stream[-1]["response"]["output"]] == ['{"value": "new"}']


def test_equal_messages_keep_their_order():
    stream = translate([message("a"), RESTART, message("a"), message("a")], {"output": [said("a"), said("a")]})
    added = [each["item"]["id"] for each in stream if each["type"] == "response.output_item.added"]
    assert [item["id"] for item in stream[-1]["response"]["output"]] == added[1:]


@pytest.mark.parametrize("ending", ["run.completed", "run.cancelled"])
@pytest.mark.parametrize(
    ("emitted", "final"),
    [
        ([thought("t", "m"), delta("a", "m"), retract("m"), delta("b", "n")], ["b"]),
        ([delta("a"), retract(), delta("b")], ["b"]),
        ([delta("a", "m"), delta("b", "n"), retract("n")], ["a"]),
        ([delta("a", "m"), RESTART, retract("m"), delta("b", "n")], ["b"]),
        ([message("a", "m"), retract("m")], ["a"]),
        ([thought("t", "m"), thought("u", "m"), delta("a", "m"), message("a", "m")], ["(tu)", "a"]),
        ([thought("t"), message("a", "m"), thought("u"), message("b", "n")], ["(t)", "a", "(u)", "b"]),
        ([thought("t", "m"), RESTART, thought("u", "m"), message("a", "m")], ["(u)", "a"]),
        ([thought("t", "m"), message("a", "m"), RESTART, thought("u", "m"), message("a", "m")], ["(t)", "a"]),
    ],
)
def test_reasoning_comes_before_its_message_and_what_is_retracted_is_left_out(emitted, final, ending):
    assert final_of(emitted, None, ending) == final


def test_reasoning_goes_with_a_message_that_the_result_has_dropped():
    emitted = [thought("t", "m"), message("a", "m"), RESTART, thought("u", "n"), message("b", "n")]
    assert final_of(emitted, {"output": [said("b", "n")]}) == ["(u)", "b"]


@pytest.mark.parametrize(
    ("emitted", "result", "final"),
    [
        ([], {"output": [said([{"type": "text", "text": "See "}, IMAGE])]}, ["See ![](data:,)"]),
        ([], {"output": [said([{"type": "text", "text": "a"}, {"type": "chart"}])]}, ['a{"type": "chart"}']),
        ([], {"output": [said([{"type": "thinking", "thinking": "t"}, {"text": "a"}])]}, ["(t)", "a"]),
        ([], {"output": [said([{"id": 1, "text": "a"}])]}, ['[{"id": 1, "text": "a"}]']),
        ([], {"output": [said({"sum": 1})]}, ['{"sum": 1}']),
        ([], {"output": [{**said(None), "refusal": "No."}]}, ["No."]),
        ([], {"output": [said("Looking."), tool("1"), tool([{"a": 2}])]}, ["Looking.", '1\n[{"a": 2}]']),
        ([], {"output": [tool("1")], "interrupts": [{"id": "i"}]}, []),
        ([], {"output": [], "total": 0}, ['{"output": [], "total": 0}']),
        ([delta("a", "m")], {"output": [], "status": "completed"}, ["a"]),
        ([{"type": "message", "message": tool("1")}], {"sum": 1}, ['{"sum": 1}']),
    ],
)
def test_whatever_a_turn_ends_with_reaches_the_text(emitted, result, final):
    assert final_of(emitted, result) == final


@pytest.mark.parametrize(
    ("content", "output"),
    [
        ([{"id": 1, "text": "a"}, {"id": 2}], '[{"id": 1, "text": "a"}, {"id": 2}]'),
        ([{"type": "text", "text": "a"}, {"\ud800": 2}], 'a{"\ud800": 2}'),
        (
            [{"type": "text", "text": "a"}, IMAGE],
            [{"type": "input_text", "text": "a"}, {"type": "input_image", "image_url": "data:,", "detail": "auto"}],
        ),
        (
            [{"type": "file", "file": {"file_data": "data:,", "filename": "f"}}],
            [{"type": "input_file", "file_data": "data:,", "filename": "f"}],
        ),
    ],
)
def test_a_tools_result_loses_nothing(content, output):
    assert translate([], {"output": [tool(content)]})[-1]["response"]["output"][0]["output"] == output
