"""Sends a large body in pieces, so that the budget for it is held until the client has really taken it."""

import logging

from litestar.types import Scope, Send

from agentkit.api.binding import opened_by
from agentkit.store.budgets import SMALL_BYTES, Stalled

log = logging.getLogger("agentkit")


async def send_body(scope: Scope, send: Send, body: bytes, *, more: bool) -> bool:
    """Returns false if the client has stopped reading while others wait. The response must then be left unfinished."""
    if len(body) <= SMALL_BYTES or (invocations := opened_by(scope)) is None:
        await send({"type": "http.response.body", "body": body, "more_body": more})
        return True
    try:
        for start in range(0, len(body), SMALL_BYTES):
            piece, goes_on = body[start : start + SMALL_BYTES], more or start + SMALL_BYTES < len(body)
            await invocations.reply_hold.unless_stalled(
                send({"type": "http.response.body", "body": piece, "more_body": goes_on})
            )
    except Stalled:
        log.warning("Hanging up on a client that has stopped reading a large reply, because others wait for memory.")
        return False
    return True
