"""A chat agent that keeps a transcript. It says what it was given, after a tool call if it is told "tax"."""

import json

from agentkit import AgentKitClient, DurableAgentServer
from agentkit.chat import ChatInput, Reply

CALL = {"id": "c1", "type": "function", "function": {"name": "tax", "arguments": '{"sum": 5}'}}

app = DurableAgentServer(responses=True)


@app.invoke
async def run(input, context):
    chat, reply = ChatInput.read(input, trusted=context.owner != "untrusted"), Reply(context)
    sessions, seen = AgentKitClient(context).sessions, chat.messages
    keeps = context.session_id and chat.model != "forgetful"
    if keeps:
        await sessions.append(context.session_id, _as_stored(chat))
        seen = await sessions.list(context.session_id)
    if chat.text == "fail":
        raise RuntimeError("no")
    if chat.text == "tax":
        await reply.message({"role": "assistant", "content": "", "tool_calls": [CALL]})
        await reply.message({"role": "tool", "tool_call_id": "c1", "name": "tax", "content": "1"})
    saw = [each["content"] if each["role"] == "user" else each["role"] for each in seen]
    await reply.message({"role": "assistant", "content": json.dumps(saw)})
    if keeps:
        await sessions.append(context.session_id, reply.result()["output"])
    return {**reply.result(), "custom_outputs": {"hints": chat.model_settings, "actor": chat.actor}}


def _as_stored(chat):
    """`custom_inputs` can have it reword the user's messages, and store tool calls that it does not show."""
    prefix, calls = chat.custom_inputs.get("prefix"), chat.custom_inputs.get("calls", 0)
    said = [{**each, "content": prefix + each["content"]} if prefix else each for each in chat.messages]
    result = {"role": "tool", "tool_call_id": "c1", "content": "1"}
    return said + [{"role": "assistant", "content": "", "tool_calls": [CALL]}, result] * calls


forgetful = app.agent("forgetful")
forgetful.invoke(run)
