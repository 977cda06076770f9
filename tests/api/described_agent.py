"""A chat agent for generated requests. It answers any input, and fails or asks as a few words tell it to."""

from litestar.params import FromPath

from agentkit import AgentError, AgentKitClient, DurableAgentServer
from agentkit.chat import ChatInput, Reply

app = DurableAgentServer()


@app.recover
@app.invoke
async def invoke(input, context):
    match input:
        case {"refuse": int(status)} | {"custom_inputs": {"refuse": int(status)}}:
            raise AgentError("REFUSED", "As asked.", status)
        case str() | {"messages": _} | {"resume": _}:
            chat, reply = ChatInput.read(input), Reply(context)
        case _:
            return input
    await reply.delta("So", "answer")
    await reply.message({"id": "answer", "role": "assistant", "content": "So"})
    await reply.usage("small", 2, 1)
    if chat.text == "ask":
        await AgentKitClient(context).memories.add("", "Likes tea")
        await reply.interrupt("size", "Small or large?")
    return reply.result()


@app.get("/double/{number:str}")
async def double(number: FromPath[int]) -> dict[str, int]:
    return {"double": 2 * number}
