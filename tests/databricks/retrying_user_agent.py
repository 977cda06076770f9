"""The same agent, with a policy for retries."""

from tests.databricks.user_agent import tokens
from tests.waiting.retrying_agent import app

app.get("/tokens")(tokens)
