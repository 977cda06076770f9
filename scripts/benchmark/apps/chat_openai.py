"""The contestant for the OpenAI Agents SDK: the adapter with default settings."""

from typing import Any

from agentkit import DurableAgentServer, InvocationContext
from agentkit.openai import run_turn

from .sdk_agent import agent

app = DurableAgentServer()


@app.recover
@app.invoke
async def invoke(input: Any, context: InvocationContext) -> dict[str, Any]:
    return await run_turn(agent, input, context)
