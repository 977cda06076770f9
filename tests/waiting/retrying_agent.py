"""The test agent, with a policy for retries."""

from agentkit import DurableAgentServer, Retry
from tests.support.agent import run

app = DurableAgentServer(retry=Retry(attempts=3, on=ConnectionError, delay=0.05))
app.recover(app.invoke(run))
