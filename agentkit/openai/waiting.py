"""Lets function tools wait and spawn: names their calls, and takes a response up again in a later attempt."""

from collections import defaultdict
from collections.abc import AsyncIterator
from copy import copy
from dataclasses import replace
from typing import Any
from uuid import uuid4

from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResult,
    Tool,
    ToolOriginType,
    Usage,
    get_current_span,
)
from agents.tool import get_function_tool_origin
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem

from agentkit.chat.adapting import Unsuspendable
from agentkit.chat.items import CALL, Item
from agentkit.context import InvocationContext
from agentkit.openai.journal import Journal

_KINDS: dict[str, Any] = {
    CALL: ResponseFunctionToolCall,
    "message": ResponseOutputMessage,
    "reasoning": ResponseReasoningItem,
}


class Calls:
    def __init__(self, context: InvocationContext, journal: Journal) -> None:
        self.unsuspendable = Unsuspendable(context)
        """Until the round's end."""
        self._journal = journal
        self._others: defaultdict[object, str] = defaultdict(lambda: uuid4().hex)

    def name(self, call_id: str) -> str:
        """Some providers give every response's calls the same ids. That it has waited is stored ahead of the wait."""
        progress = self._journal.progress
        if call_id not in progress.waited:
            progress.waited.append(call_id)
            self._journal.store()
        return f"{sum(message['role'] == 'assistant' for message in progress.messages)} {call_id}"

    def name_other(self) -> str:
        """For what no later attempt can enter again, such as a hook, or a tool of an agent that is used as a tool."""
        self.unsuspendable.set(True)
        return self._others[get_current_span()]


def is_plain_function(tool: Tool) -> bool:
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return isinstance(tool, FunctionTool) and not (origin and origin.type == ToolOriginType.AGENT_AS_TOOL)


async def stopped_at_calls(journal: Journal, agent: Agent[Any], options: dict[str, Any]) -> RunResult:
    """A run that has got the stored response, and has stopped for the approval of each of its calls.

    Only from such a run's state does the SDK run calls without asking the model. No tool, hook or guardrail runs here.
    """
    tools = [copy(tool) for tool in await agent.get_all_tools(RunContextWrapper(options["context"]))]
    for tool in tools:
        if isinstance(tool, FunctionTool):
            tool.needs_approval = True
    model = _Stored(journal.progress.draft)
    stand_in = agent.clone(model=model, tools=tools, mcp_servers=[], hooks=None, input_guardrails=[])
    config = replace(
        options["run_config"] or RunConfig(), model=None, call_model_input_filter=None, input_guardrails=None
    )
    passed = {name: options[name] for name in ("context", "max_turns") if name in options}
    return await Runner.run(stand_in, [], session=journal, run_config=config, **passed)


class _Stored(Model):
    def __init__(self, items: list[Item]) -> None:
        self._output = [_KINDS[item["type"]].construct(**item) for item in items if item.get("type") in _KINDS]

    async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
        return ModelResponse(self._output, Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("its run does not stream")
