"""A hand-written chat agent, which uses only `ChatInput` and `Reply`, beside the agent that does what it is told.

It reads its user's text as a command: `ask ID...`, `gate PATH`, `fail` or `tokens`. Anything else it says back.
"""

from agentkit import AgentError, DurableAgentServer
from agentkit.chat import ChatInput, Reply
from tests.support import agent

app = DurableAgentServer()


async def converse(chat, context):
    reply = Reply(context)
    command, _, rest = chat.text.partition(" ")
    if chat.resume:
        if chat.resume.value == "nonsense":
            raise AgentError("BAD_ANSWER", "Say yes or no.", 422)
        if chat.resume.value == "crash" and not context._attempt.claim.origin:
            raise RuntimeError("after acting on the answer")
        if chat.resume.value == "again":
            await reply.interrupt(chat.resume.interrupt_id, "Really?")
        text = f"Answered {chat.resume.interrupt_id}: {chat.resume.value}"
    else:
        text = f"You said: {chat.text}"
    if command == "tokens":
        await reply.usage("small", 10, 2, cached_tokens=4)
        await reply.usage("large", 7, 5)
    await reply.delta(text[:4], "answer")
    if command == "gate":
        await agent.gate(rest)
    await reply.message({"id": "answer", "role": "assistant", "content": text})
    if command == "ask":
        for id in rest.split():
            await reply.interrupt(id, {"question": f"About {id}?"})
    if chat.text.endswith("fail"):
        raise RuntimeError("as asked")
    return reply.result()


@app.recover
@app.invoke
async def invoke(input, context):
    if isinstance(input, dict) and "do" in input:
        return await agent.run(input, context)
    return await converse(ChatInput.read(input), context)


guarded = app.agent("guarded")


@guarded.recover
@guarded.invoke
async def invoke_guarded(input, context):
    return await converse(ChatInput.read(input, trusted=False), context)


capped = app.agent("capped", max_active=1)
capped.recover(capped.invoke(agent.run))


@app.get("/inside")
async def inside() -> dict:
    worker = app._process._worker
    return {"streams": len(worker.session_feed), "subscriptions": len(worker.feed), "hears": worker.listener.hears}
