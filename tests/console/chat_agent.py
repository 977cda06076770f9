"""The console's agent, with named ones beside it, and a way to script a chat turn."""

from textwrap import dedent

from agentkit import AgentError, AgentKitClient, DurableAgentServer
from agentkit.chat import ChatInput, Reply
from agentkit.memory.conversation import Conversation
from tests.console import agent
from tests.waiting.scripts import code

APP = "tests.console.chat_agent:app"

app = DurableAgentServer()
app.recover(app.invoke(agent.run))
tailor = app.agent("tailor")


@tailor.invoke
async def measure(input, context):
    chat, reply = ChatInput.read(input, trusted=False), Reply(context)
    if chat.resume is None:
        await reply.interrupt("size", "Which size?")
    elif chat.resume.value in ("small", 42):
        await reply.message({"role": "assistant", "content": f"One in size {chat.resume.value!r}."})
    else:
        raise AgentError("INVALID_INPUT", "There is no such size.", 422)
    return reply.result()


@app.agent("scribe").invoke
async def agree(input, context):
    """Keeps a transcript as an adapter does, which names the turn, or as a hand-written agent, which cannot."""
    chat, reply = ChatInput.read(input), Reply(context)
    if chat.custom_inputs.get("fails"):
        raise RuntimeError("before anything is kept")
    said = [*chat.messages, {"role": "assistant", "content": f"Noted: {chat.text}"}]
    if chat.custom_inputs.get("names_turn"):
        conversation = await Conversation.open(context, context.session_id)
        conversation.replace(said)
        conversation.save()
    else:
        await AgentKitClient(context).sessions.append(context.session_id, said)
    await reply.message(said[-1])
    return reply.result()


def replying(body):
    """Input whose handler is `body`, which has a `reply`."""
    return code(f"from agentkit.chat import Reply\nreply = Reply(context)\n{dedent(body)}")


def now_and_after_a_reload(page):
    """For a loop whose body must hold both times."""
    yield
    page.reload()
    yield
