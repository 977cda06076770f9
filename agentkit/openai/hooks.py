"""The points of a run at which its journal is written."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from agents import (
    Agent,
    AgentHookContext,
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    TResponseInputItem,
)
from agents.tool_context import ToolContext

from agentkit.context import InvocationContext
from agentkit.openai.journal import Journal
from agentkit.openai.waiting import Calls, is_plain_function
from agentkit.openai.watching import watch
from agentkit.service.waiting import current_tool_call


class Hooks(RunHooks[Any]):
    """A run takes one set of hooks, so these also call the caller's."""

    def __init__(
        self,
        context: InvocationContext,
        journal: Journal,
        calls: Calls,
        theirs: RunHooks[Any] | None,
        can_recover: Callable[[str], bool],
    ) -> None:
        """`can_recover` tells whether a later attempt would go on with the agent of that name."""
        self._context = context
        self._calls = calls
        self._can_recover = can_recover
        self._journal = journal
        self._theirs = theirs or RunHooks[Any]()

    async def on_agent_start(self, context: AgentHookContext[Any], agent: Agent[Any]) -> None:
        watch(agent)  # a handoff may have made it
        await self._theirs.on_agent_start(context, agent)

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        self._calls.unsuspendable.set(False)
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        await self._theirs.on_llm_end(context, agent, response)
        self._journal.progress.agent = agent.name  # a resumed run may be past a handoff that an earlier turn made
        self._journal.note_response(response.to_input_items())

    def on_tool_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool
    ) -> Coroutine[Any, Any, None]:
        """Not async, because the SDK calls it in the tool's own task, and then awaits it in another."""
        if isinstance(context, ToolContext):
            self._journal.progress.started.append(context.tool_call_id)
            if is_plain_function(tool) and self._can_recover(agent.name):
                current_tool_call.set(partial(self._calls.name, context.tool_call_id))
        if not is_plain_function(tool):  # what it has done is stored only when its round has ended
            self._calls.unsuspendable.set(True)
        return self._start_tool(context, agent, tool)

    async def _start_tool(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        # An attempt that is cancelled can write nothing more, so the call is stored before it can have any effect.
        await self._journal.commit()
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        if self._context.is_suspending:  # the SDK has made a result of a cancelled wait
            raise asyncio.CancelledError
        # An agent used as a tool also ends, with nothing, when it stops for an approval.
        if (
            isinstance(context, ToolContext)
            and context.tool_call
            and (is_plain_function(tool) or not _is_empty(result))
        ):
            self._journal.note_output(ItemHelpers.tool_call_output_item(context.tool_call, result))
            await self._journal.save()
        await self._theirs.on_tool_end(context, agent, tool, result)

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._theirs.on_handoff(context, from_agent, to_agent)
        self._journal.progress.agent = to_agent.name

    async def on_agent_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> None:
        await self._theirs.on_agent_end(context, agent, output)
        # Stored with the final items, which the SDK adds once the output guardrails have passed them.
        self._journal.progress.unpause()
        self._journal.progress.finished = True


def _is_empty(result: object) -> bool:
    return result is None or (isinstance(result, str) and not result)
