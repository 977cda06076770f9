"""The console's agent, with a named one beside it, and a way to script a chat turn."""

from textwrap import dedent

from agentkit import AgentError, DurableAgentServer
from agentkit.chat import ChatInput, Reply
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


def replying(body):
    """Input whose handler is `body`, which has a `reply`."""
    return code(f"from agentkit.chat import Reply\nreply = Reply(context)\n{dedent(body)}")


def now_and_after_a_reload(page):
    """For a loop whose body must hold both times."""
    yield
    page.reload()
    yield
