"""Real clients of the Responses API, each used as its own documentation shows.

Each has a function `(url, steps, stream, memory)` that holds one conversation, and returns a `Reply` for each step.
A step is what the user says, or a list with a yes or a no for each approval that the last reply asked for. `memory`
names the way in which the client goes on from one request to the next.
"""

import json
from dataclasses import dataclass

from tests.support.node import run_node


@dataclass
class Reply:
    """What the client ended up with."""

    text: str
    streamed: str | None
    """The deltas, joined. None if the request was not streamed."""
    ran: list
    """The name and the output of each tool that the agent ran."""
    asked: list
    """The name and the arguments of each call that waits for an approval."""

    @classmethod
    def of(cls, text, streamed, items):
        """For a client that hands on the protocol's items, here as dictionaries."""
        ran = [[item["name"], item["output"]] for item in items if item["type"] == "mcp_call"]
        return cls(text, streamed, ran, [[item["name"], json.loads(item["arguments"])] for item in questions(items)])


def questions(items):
    return [item for item in items if item["type"] == "mcp_approval_request"]


def answers(items, decisions):
    return [
        {"type": "mcp_approval_response", "approval_request_id": question["id"], "approve": approve}
        for question, approve in zip(questions(items), decisions, strict=True)
    ]


def new_items(step, last_output):
    return [{"role": "user", "content": step}] if isinstance(step, str) else answers(last_output, step)


def in_node(script):
    def converse(url, steps, stream, memory):
        replies = run_node(f"responses/{script}", url=url, steps=steps, stream=stream, memory=memory)
        return [Reply(**reply) for reply in replies]

    return converse
