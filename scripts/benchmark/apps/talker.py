"""Two chat agents behind both UI protocols: LangGraph's, and one that only streams, where translating costs most."""

from typing import Any

from agentkit import DurableAgentServer, InvocationContext
from agentkit.chat import ChatInput, Reply

from .script import TOKENS, prose

app = DurableAgentServer(protocols=["ai-sdk", "ag-ui"])


@app.agent("plain").invoke
async def plain(input: Any, context: InvocationContext) -> dict[str, Any]:
    ChatInput.read(input, trusted=False)
    reply, tokens = Reply(context), [*(prose(1) + " " for _ in range(TOKENS - 1)), "turn=1;"]
    for token in tokens:
        await reply.delta(token, "answer")
    await reply.message({"id": "answer", "role": "assistant", "content": "".join(tokens)})
    return reply.result()


@app.agent("langgraph").invoke
async def langgraph(input: Any, context: InvocationContext) -> dict[str, Any]:
    from agentkit.langgraph import run_turn

    from .graph import graph

    return await run_turn(graph, input, context, trusted=False)
