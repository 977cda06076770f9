"""The contestant: AgentKit with default settings."""

from typing import Any

from agentkit import DurableAgentServer, InvocationContext

from .work import work

app = DurableAgentServer()


@app.invoke
async def invoke(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    return await work(input, context.emit)


app.recover(invoke)
