"""An agent that reports its caller's owner on every kind of route."""

import litestar
from litestar import Request, WebSocket

from agentkit import AgentError, Caller, DurableAgentServer
from agentkit.api.access import OPEN, is_operator, owner_of


async def by_key(request):
    key = request.headers.get("x-key")
    if key is None:
        raise AgentError("NO_KEY", "Send X-Key.", 401)
    if role := request.headers.get("x-role"):
        return Caller(key, operator={"supervisor": True, "customer": False}.get(role, role))
    return {"nothing": None, "long": "x" * 513, "nul": "a\0b"}.get(key, key)


@litestar.websocket("/socket")
async def socket(socket: WebSocket) -> None:
    await socket.accept()
    await socket.send_json({"owner": owner_of(socket.scope)})
    await socket.close()


def build(**keywords):
    server = DurableAgentServer(route_handlers=[socket], **keywords)

    @server.invoke
    async def invoke(input, context):
        return {"owner": context.owner, "input": input}

    @server.get("/owner")
    async def owner(request: Request) -> dict:
        return {"owner": owner_of(request.scope)}

    @server.get("/caller")
    async def caller(request: Request) -> list:
        return [owner_of(request.scope), is_operator(request.scope)]

    @server.get("/open", opt={OPEN: True})
    async def open_to_all() -> dict:
        return {}

    return server


app = build()
authenticating_app = build(authenticate=by_key)
