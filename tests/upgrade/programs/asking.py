"""A chat agent written by hand against the release. It asks a question when it is told to."""

from probes import pass_gate, show_package

from agentkit import DurableAgentServer
from agentkit.chat import ChatInput, Reply

app = DurableAgentServer()
show_package(app)


@app.invoke
async def invoke(input, context):
    chat, reply = ChatInput.read(input), Reply(context)
    await reply.message({"role": "assistant", "content": f"Got {chat.resume.value if chat.resume else chat.text}"})
    if chat.text.endswith("slowly"):
        await pass_gate("slowly")
    if chat.text.startswith("ask "):
        await reply.interrupt(chat.text.removeprefix("ask "), {"question": "Sure?\0"})
    return reply.result()
