"""A hand-written chat agent that does not trust its callers, behind whichever protocols AGENTKIT_PROTOCOLS lists.

If the last message is the JSON of a `script`, it runs that. Otherwise it answers with the JSON of its input.
"""

import json

from agentkit import DurableAgentServer
from agentkit.chat import ChatInput
from tests.support import agent

app = DurableAgentServer()


async def run(input, context):
    text = ChatInput.read(input, trusted=False).text
    return await agent.run(json.loads(text), context) if text.startswith('{"do"') else json.dumps(input)


for each in (app, app.agent("second"), app.agent("private", public=False)):
    each.recover(each.invoke(run))
