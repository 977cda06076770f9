"""Translates the interrupts of `HumanInTheLoopMiddleware`, in either of its modes. Others pass as they are."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from agentkit.chat.adapting import REJECTED, bad_answer, is_approval


def question_of(request: Any, history: Sequence[BaseMessage]) -> Any:
    """What a client is shown of an interrupt's value."""
    if _is_for_one_call(request):
        return {"tool_calls": [{"id": request["tool_call_id"], "name": request["name"], "arguments": request["args"]}]}
    if not _is_batch(request):
        return request
    # A batch names no ids, and the calls of a subgraph are not in the history.
    made = list(history[-1].tool_calls) if history and isinstance(history[-1], AIMessage) else []
    calls = []
    for action in request["action_requests"]:
        shown = {"name": action["name"], "arguments": action["args"]}
        if call := next((call for call in made if (call["name"], call["args"]) == tuple(shown.values())), None):
            made.remove(call)
            shown["id"] = call["id"]
        calls.append(shown)
    return {"tool_calls": calls}


def answer_to(request: Any, value: Any) -> Any:
    """What the graph's `interrupt` returns. Raises if it could not use `value`."""
    if not (_is_for_one_call(request) or _is_batch(request)):
        return value
    decision = {"type": "approve"} if is_approval(value) else {"type": "reject", "message": REJECTED}
    if _is_for_one_call(request):
        return decision
    if any(decision["type"] not in review["allowed_decisions"] for review in request["review_configs"]):
        raise bad_answer(f"the agent does not allow the decision to {decision['type']}")
    return {"decisions": [decision] * len(request["action_requests"])}


def calls_approved(request: Any, value: Any) -> list[list[Any]]:
    """The name and arguments of each call that this answer lets run."""
    actions = [request] if _is_for_one_call(request) else request["action_requests"] if _is_batch(request) else []
    return [[action["name"], action["args"]] for action in actions if value is True]


def call_id_of(request: Any) -> str | None:
    """The tool call that an interrupt holds up, if it names one."""
    return request["tool_call_id"] if _is_for_one_call(request) else None


def _is_for_one_call(request: Any) -> bool:
    fields = request if isinstance(request, dict) else {}
    return fields.get("type") == "tool_approval" and fields.keys() >= {"tool_call_id", "name", "args"}


def _is_batch(request: Any) -> bool:
    return isinstance(request, dict) and request.keys() >= {"action_requests", "review_configs"}
