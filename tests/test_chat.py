"""The three forms of a chat turn's input."""

import pytest

from agentkit import AgentError
from agentkit.chat import ChatInput

HI = [{"role": "user", "content": "hi"}]


@pytest.mark.parametrize("input", ["hi", HI, {"messages": HI}, {"messages": "hi", "actor": None, "resume": None}])
def test_each_form_reads_alike(input):
    assert ChatInput.read(input) == ChatInput(messages=HI)


def test_the_text_of_a_message_in_parts_is_joined():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {}}, {"type": "text", "text": "b"}]
    assert ChatInput.read([{"role": "user", "content": parts}]).text == "ab"


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (42, "a string, a list of messages"),
        ([], "either messages or resume"),
        ({"messages": HI, "resume": {"interrupt_id": "a", "value": True}}, "either messages or resume"),
        ({"message": "hi"}, "message: Extra"),
        ([{"role": "human", "content": "hi"}], r"messages\.0\.role"),
        ([{"role": "user", "text": "hi"}], r"messages\.0: content must be text"),
        ({"resume": {"interrupt_id": "a"}}, r"resume\.value"),
        ({"messages": HI, "actor": "\0"}, "actor: "),
    ],
)
def test_anything_else_is_refused_by_name(input, message):
    with pytest.raises(AgentError, match=message) as refusal:
        ChatInput.read(input)
    assert refusal.value.status == 422
