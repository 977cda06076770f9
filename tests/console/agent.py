"""A chat agent with a few set pieces. Any input that is not a chat turn goes to the test agent."""

import json

from agentkit import DurableAgentServer
from agentkit.chat import ChatInput, Reply
from tests.support import agent

app = DurableAgentServer()

REFUND = {"name": "refund", "arguments": {"order": 1042, "amount": "18.50 EUR"}}


async def say(reply, text, gate=None):
    for index, word in enumerate(text.split(" ")):
        await reply.delta(f" {word}" if index else word, "answer")
        if gate and index == 1:
            await agent.gate(gate)
    await reply.message({"id": "answer", "role": "assistant", "content": text})


async def use_tool(reply, name, arguments, result):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    await reply.message({"id": "call", "role": "assistant", "content": "", "tool_calls": [call]})
    await reply.message({"id": "result", "role": "tool", "tool_call_id": "c", "name": name, "content": result})


@app.recover
@app.invoke
async def run(input, context):
    if not (isinstance(input, str) or (isinstance(input, dict) and input.keys() & {"resume", "messages"})):
        return await agent.run(input, context)
    chat, reply = ChatInput.read(input), Reply(context)
    if chat.resume and chat.resume.interrupt_id == "first":
        await reply.interrupt("second", {"tool_calls": [REFUND]})
    elif chat.text == "refund both":
        for id in ("first", "second"):
            await reply.interrupt(id, {"tool_calls": [REFUND]})
    elif chat.resume:
        await say(reply, "Refunded." if chat.resume.value else "Left as it is.")
    elif "refund" in chat.text:
        await reply.interrupt(context.invocation_id, {"tool_calls": [REFUND]})
    elif "order" in chat.text:
        await use_tool(reply, "find_order", {"order": 1042}, '{"status": "shipped", "due": "Thursday"}')
        await say(reply, "Order 1042 has shipped, and is due on Thursday.", gate=context.session_id)
    elif chat.text == "flood":
        await say(reply, " ".join(f"w{number}" for number in range(10_000)))
    else:
        await use_tool(reply, chat.text, chat.text, chat.text)
        await say(reply, chat.text)
    return reply.result()
