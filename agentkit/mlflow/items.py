"""The chat messages that a `ResponsesAgent`'s output items stand for."""

import json
from contextlib import suppress
from itertools import takewhile
from typing import Any

from agentkit.chat.content import Content, as_json, content_of
from agentkit.chat.convention import Message
from agentkit.chat.items import CALL, OUTPUT, Item, assistant_message, by_call_id

HOSTED_CALLS = ("web_search_call", "file_search_call", "computer_call")
"""Tools that the model's provider has run."""


def text_item(id: str, text: str) -> Item:
    return {"type": "message", "id": id, "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def text_in(item: Item) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])


def message_of(id: str, item: Item, streamed_annotations: list[Item]) -> Message:
    """Its citations are as Chat Completions has them."""
    given = [each for part in item["content"] for each in part.get("annotations") or ()] or streamed_annotations
    annotations = [
        {"type": "url_citation", "url_citation": _without(each, "type")} if each["type"] == "url_citation" else each
        for each in given
    ]
    message = assistant_message(id, [{"role": "assistant", **item}])
    return message | ({"annotations": annotations} if annotations else {})


def as_call_and_output(item: Item, call_id: str) -> tuple[Item, Item]:
    """For one of `HOSTED_CALLS`."""
    arguments = {name: item[name] for name in ("action", "queries") if name in item}
    call = {
        "type": CALL,
        "call_id": call_id,
        "name": item["type"].removesuffix("_call"),
        "arguments": as_json(arguments),
    }
    return call, {"type": OUTPUT, "call_id": call_id, "output": as_json(_without(item, "type", "id", *arguments))}


def identity_of(item: Item) -> tuple[str, object]:
    """Tells whether a final response repeats an item of the stream. Agents are careless with messages' ids."""
    return item["type"], text_in(item) if item["type"] == "message" else item.get("call_id") or item.get("id")


def last_results(items: list[Item]) -> Content:
    """Those of the tools with which the agent has ended, if it has."""
    outputs = reversed(list(takewhile(lambda item: item["type"] == OUTPUT, reversed(items))))
    parts: list[Any] = []
    for content in (content_of(output["output"]) for output in outputs):
        parts += ["\n", *(content if isinstance(content, list) else [content])]
    return content_of([{"type": "text", "text": part} if isinstance(part, str) else part for part in parts[1:]])


def finished(items: list[Item]) -> list[Item]:
    """Without the calls that have no result yet, which no model would take."""
    outputs = by_call_id(items, OUTPUT)
    return [item for item in items if item["type"] != CALL or item["call_id"] in outputs]


def question_of(request: Item) -> dict[str, Any]:
    arguments = request["arguments"]
    with suppress(ValueError):
        arguments = json.loads(arguments)
    return {"tool_calls": [{"name": request["name"], "arguments": arguments}]}


def _without(item: Item, *names: str) -> Item:
    return {name: value for name, value in item.items() if name not in names}
