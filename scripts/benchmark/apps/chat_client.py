"""The contestant without a framework: a handler that keeps its history with `AgentKitClient`."""

from typing import Any

from agentkit import AgentKitClient, DurableAgentServer, InvocationContext
from agentkit.chat import Reply

from .script import answer

app = DurableAgentServer()


@app.invoke
async def invoke(input: str, context: InvocationContext) -> dict[str, Any]:
    assert context.session_id
    sessions, reply = AgentKitClient(context).sessions, Reply(context)
    question = {"role": "user", "content": input}
    tokens = answer([*await sessions.list(context.session_id), question])
    for token in tokens:
        await reply.delta(token, context.invocation_id)
    message = {"id": context.invocation_id, "role": "assistant", "content": "".join(tokens)}
    await reply.message(message)
    await sessions.append(context.session_id, [question, message])
    return reply.result()
