"""A chat agent that runs the test agent's script in `custom_inputs`, or else tells what it was given."""

import json

from agentkit import AgentKitClient, DurableAgentServer
from tests.support import agent

app = DurableAgentServer(responses=True)


@app.recover
@app.invoke
async def run(input, context):
    if "do" in input.get("custom_inputs", {}):
        return await agent.run(input["custom_inputs"], context)
    sessions, earlier = AgentKitClient(context).sessions, []
    if context.session_id:
        earlier = await sessions.list(context.session_id)
        await sessions.append(context.session_id, [message["content"] for message in input.get("messages", ())])
    return json.dumps({"input": input, "earlier": earlier})
