"""What the limits share: bare Litestar, which streams a turn's tokens. Nothing is stored or recovered."""

import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from litestar import Litestar, get, post
from litestar.response import Stream


def delta(token: object) -> str:
    return f"event: delta\ndata: {json.dumps({'type': 'delta', 'content': token})}\n\n"


def serving(frames: Callable[[str, str], AsyncIterator[str]]) -> Litestar:
    """`frames` takes a session and the user's text."""

    @post("/api/invocations")
    async def submit(data: dict[str, Any]) -> Stream:
        return Stream(frames(data["session_id"], data["input"]), status_code=200, media_type="text/event-stream")

    @get("/healthz")
    async def health() -> str:
        return "ok"

    return Litestar([submit, health])
