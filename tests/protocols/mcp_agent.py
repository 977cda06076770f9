"""The protocols' test agents, with one that asks questions and one that takes JSON of its own."""

from agentkit import AgentError
from agentkit.chat import ChatInput, Reply
from tests.protocols.agent import app

PAYMENT = {"tool_calls": [{"id": "call", "name": "pay", "arguments": {"cents": 5}}]}


@app.agent("adder").invoke
async def add(input, context):
    """Adds up
    a list of numbers.

    This is for its maintainers.
    """
    return {"sum": sum(input), "remainder": None}


@app.agent("asker").invoke
async def ask(input, context):
    chat, reply = ChatInput.read(input), Reply(context)
    if any(answer.value == "huge" for answer in chat.answers):
        raise AgentError("INVALID_INPUT", "Answer small or large.", 422)
    for word in chat.text.split():
        await reply.interrupt(word, PAYMENT if word.startswith("pay") else "Small or large?")
    if chat.answers:
        await reply.message({"role": "assistant", "content": f"{chat.actor}{[each.value for each in chat.answers]}"})
    return reply.result()


@app.agent("plain").invoke
async def ask_without_reply(input, context):
    if answer := ChatInput.read(input).resume:
        return str(answer.value)
    for id, value in {"pay": PAYMENT, "sure": "Are you sure?", "size": "Small or large?"}.items():
        await context.emit({"type": "interrupt", "id": id, "value": value})
    return None
