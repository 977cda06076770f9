"""Translates the interrupts of `HumanInTheLoopMiddleware`, in either of its modes. Others pass as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from pydantic import BaseModel, ValidationError

from agentkit.chat.adapting import bad_answer
from agentkit.chat.approvals import Approval, first_problem, require_fitting


@dataclass(frozen=True)
class Answer:
    value: Any
    """What the graph's `interrupt` returns."""
    calls: list[str] | None = None
    """The ids of the calls that it lets run. None if the question was the graph's own."""
    note: str = ""
    """What goes ahead of their results."""


def question_of(request: Any, open_calls: Sequence[ToolCall]) -> Any:
    """What a client is shown of an interrupt's value."""
    if _is_for_one_call(request):
        return {"tool_calls": [{"id": request["tool_call_id"], "name": request["name"], "arguments": request["args"]}]}
    if not _is_batch(request):
        return request
    made, calls = list(open_calls), []
    for action in request["action_requests"]:  # a batch names no ids
        shown = {"name": action["name"], "arguments": action["args"]}
        if call := next((call for call in made if _is_same(call, action)), None):
            made.remove(call)
            shown["id"] = call["id"]
        calls.append(shown)
    return {"tool_calls": calls}


def answer_to(
    request: Any, value: Any, open_calls: Sequence[ToolCall], find_tool: Callable[[str], BaseTool | None]
) -> Answer:
    """Raises if the graph could not use `value`."""
    if not is_approval(request):
        return Answer(value)
    approval, actions = Approval.read(value), request.get("action_requests", [request])
    decision = _decision(approval, actions, find_tool)
    # The middleware itself tells the model of arguments that were replaced.
    note = approval.model_copy(update={"arguments": None}).note if approval.approve else ""
    if _is_for_one_call(request):
        answer = Answer(decision, [request["tool_call_id"]], note)
    elif any(decision["type"] not in review["allowed_decisions"] for review in request["review_configs"]):
        raise bad_answer(f"the agent does not allow the decision to {decision['type']}")
    else:
        ids = [str(call["id"]) for call in open_calls if any(_is_same(call, action) for action in actions)]
        answer = Answer({"decisions": [decision] * len(actions)}, ids, note)
    return answer if approval.approve else replace(answer, calls=[])


def is_approval(request: Any) -> bool:
    return _is_for_one_call(request) or _is_batch(request)


def call_id_of(request: Any) -> str | None:
    """The tool call that an interrupt holds up, if it names one."""
    return request["tool_call_id"] if _is_for_one_call(request) else None


def _decision(approval: Approval, actions: list[Any], find_tool: Callable[[str], BaseTool | None]) -> dict[str, Any]:
    if not approval.approve:
        return {"type": "reject", "message": approval.rejection}
    if approval.arguments is None:
        return {"type": "approve"}
    if len(actions) > 1:
        raise bad_answer("arguments: this approval is for several calls, so it cannot replace those of one")
    name = actions[0]["name"]
    schema = getattr(find_tool(name), "tool_call_schema", None)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        if unknown := approval.arguments.keys() - schema.model_json_schema().get("properties", {}).keys():
            raise bad_answer(f"arguments: the tool takes no {min(unknown)!r:.200}")
        try:
            schema.model_validate(approval.arguments)
        except ValidationError as error:
            raise bad_answer(first_problem(error, "arguments")) from None
    elif isinstance(schema, dict):  # as the tools of an MCP server have
        require_fitting(approval.arguments, schema)
    return {"type": "edit", "edited_action": {"name": name, "args": approval.arguments}}


def _is_same(call: ToolCall, action: dict[str, Any]) -> bool:
    return bool((call["name"], call["args"]) == (action["name"], action["args"]))


def _is_for_one_call(request: Any) -> bool:
    fields = request if isinstance(request, dict) else {}
    return fields.get("type") == "tool_approval" and fields.keys() >= {"tool_call_id", "name", "args"}


def _is_batch(request: Any) -> bool:
    return isinstance(request, dict) and request.keys() >= {"action_requests", "review_configs"}
