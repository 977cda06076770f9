"""The scripted agent, with a route that shows how many users' tokens its process still has."""

import gc

from agentkit.databricks.request_auth import UserCredential
from tests.support.agent import app


@app.get("/tokens")
async def tokens() -> dict:
    return {"held": sum(type(item) is UserCredential and bool(item._text) for item in gc.get_objects())}
