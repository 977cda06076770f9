"""Whatever an agent emits, and wherever a stream breaks, AG-UI's client accepts it and ends with the fold's answer."""

import json
import random
from uuid import uuid4

import pytest

from agentkit.protocols.ag_ui.thread import Thread
from agentkit.protocols.ag_ui.translation import Run, Translation
from agentkit.protocols.fold import Call, Fold, Listener, Question, Result, Text, Thought
from agentkit.store.records import Event
from tests.protocols.ag_ui_client import Seen, delta, message, node_driver

SEEDS = [*range(300), 1674, 2849]  # the last two rewrite a message with a call whose id has been used
WORDS = ["", "a", "b", "ab", "\n\n", "😀"]


def odd_message(rng):
    id, call_id = rng.choice([None, "m", "n", "o"]), rng.choice("cd")
    if rng.random() < 0.3:
        return {"id": id, "role": "tool", "tool_call_id": call_id, "content": rng.choice([*WORDS, None, {"n": 1}])}
    function = {"name": rng.choice("fg"), "arguments": rng.choice(["", "{}", {"n": 1}])}
    calls = [{"id": call_id, "function": function}] * (rng.random() < 0.4)
    return {"id": id, "role": "assistant", "content": rng.choice(WORDS), "tool_calls": calls}


def odd_events(rng):
    said, attempt = [], 1
    events = [Event(1, 1, "run.started", "{}")]
    for _ in range(rng.randrange(16)):
        id = rng.choice([None, "m", "n"])
        data = rng.choice(
            [
                *[delta(rng.choice(WORDS), id, kind) for kind in ("delta", "delta", "delta", "reasoning", "reasoning")],
                *[{"type": "message", "message": odd_message(rng)} for _ in range(3)],
                {"type": "retract", "message_id": id},
                {"type": "run.started"},
                {"type": "interrupt", "id": rng.choice("qr"), "value": rng.choice([None, {"tool_calls": [{}]}])},
                rng.choice([{"type": "delta"}, {"type": "usage", "input_tokens": 2**60}, {"no": "type"}]),
            ]
        )
        attempt += data.get("type") == "run.started"
        said += [data["message"]] if "message" in data else []
        events.append(Event(len(events) + 1, attempt, data.get("type", "event"), json.dumps(data)))
    output = rng.sample(said, rng.randint(0, len(said))) + [odd_message(rng)] * rng.randrange(2)
    results = [None, "ab", {"n": 1}, {"output": said}, {"output": output, "interrupts": [{"id": "q"}]}]
    endings = [("run.completed", {"output": each}) for each in results]
    type, data = rng.choice([*endings, ("run.cancelled", {}), ("run.failed", {"error": {"code": "X", "message": ""}})])
    return [*events, Event(len(events) + 1, attempt, type, json.dumps(data))]


class Answer(Listener):
    def __init__(self, events):
        Fold(self).hear(events)

    def ended(self, ending):
        self.ending = ending

    def of(self, kind):
        return [part for part in self.ending.parts if isinstance(part, kind)]


def play(node, rng, id, messages, events):
    """Gives the client a stream that is made of these events, in batches of any size."""
    translation = Translation(Run("thread", "run", None), id, Thread(messages, id))
    stream = translation.opening()
    while events:
        size = rng.choice([1, 1, 3, 100])
        stream, events = stream + translation.render(events[:size]), events[size:]
    return Seen(**node("play", messages=messages, stream=stream.decode()))


def check(seen, answer, earlier):
    assert (seen.error, seen.warnings) == (None, [])
    assert seen.messages[: len(earlier)] == earlier
    del seen.messages[: len(earlier)]
    assert len({each["id"] for each in seen.messages}) == len(seen.messages)
    shown = [
        (each["role"], each["content"]) for each in seen.messages if each["role"] != "tool" and each.get("content")
    ]
    roles = {Text: "assistant", Thought: "reasoning"}
    assert shown == [(roles[type(part)], part.text) for part in answer.of(Text | Thought) if part.text]
    calls = [call["function"] for each in seen.messages for call in each.get("toolCalls", ())]
    assert sorted(map(json.dumps, calls)) == sorted(
        json.dumps({"name": call.name, "arguments": call.arguments}) for call in answer.of(Call)
    )
    assert sum(each["role"] == "tool" for each in seen.messages) == len(answer.of(Result))
    asked = [question.id for question in answer.of(Question) if answer.ending.status == "completed"]
    assert [interrupt["id"] for interrupt in seen.interrupts] == asked
    outcomes = {"completed": "interrupt" if asked else "success", "cancelled": "cancelled", "failed": "X"}
    assert seen.outcome == outcomes[answer.ending.status]


@pytest.mark.slow
def test_the_client_ends_with_the_answer_once():
    with node_driver() as node:
        for seed in SEEDS:
            rng, id = random.Random(seed), uuid4()
            events = odd_events(rng)
            earlier = [message("reasoning", "Before")] * rng.randrange(2) + [message("user", "hi")]
            messages = earlier
            for _ in range(rng.randrange(3)):
                broken = play(node, rng, id, messages, events[: rng.randrange(len(events))])
                assert (broken.error, broken.warnings) == (None, []), seed
                messages = broken.messages
            print("seed", seed)  # pytest shows it if the case fails
            check(play(node, rng, id, messages, events), Answer(events), earlier)
