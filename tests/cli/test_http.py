"""`serve` keeps a reply's head back for its body, which no client may notice."""

import httpx
import pytest
from websockets.sync.client import connect

AGENT = """
import asyncio

from litestar import WebSocket, asgi, websocket
from litestar.types import Receive, Scope, Send

from agentkit import DurableAgentServer

released = asyncio.Event()
HEAD = {"type": "http.response.start", "status": 200, "headers": []}

@asgi("/late")
async def late(scope: Scope, receive: Receive, send: Send) -> None:
    await send(HEAD)
    await released.wait()
    await send({"type": "http.response.body", "body": b"late"})

@asgi("/echo")
async def echo(scope: Scope, receive: Receive, send: Send) -> None:
    released.set()
    body = (await receive())["body"]
    await send({**HEAD, "headers": [(b"content-length", b"%d" % (3 * len(body)))]})
    for more in (True, True, False):
        await send({"type": "http.response.body", "body": body, "more_body": more})

@websocket("/socket")
async def socket(socket: WebSocket) -> None:
    await socket.accept()
    await socket.send_text(await socket.receive_text())
    await socket.close()

app = DurableAgentServer(route_handlers=[late, echo, socket])

@app.invoke
async def invoke(input, context):
    return input
"""


@pytest.fixture(scope="module")
def server(shared_serve, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "main.py").write_text(AGENT)
    return shared_serve("main:app", cwd=project)


def test_a_head_does_not_wait_for_a_body_that_comes_later(server):
    with server.http.stream("GET", "/late") as reply:
        assert reply.status_code == 200
        server.http.get("/echo")
        assert reply.read() == b"late"


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
@pytest.mark.parametrize("body", [b"", b"text", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_reply_arrives_whole_and_in_order(server, body, connection):
    assert server.http.post("/echo", content=body, headers={"Connection": connection}).content == 3 * body


def test_a_head_alone_is_sent_before_the_connection_closes(server):
    assert httpx.head(f"{server.url}/echo", headers={"Connection": "close"}).status_code == 200


def test_a_websocket_takes_the_connection_over(server):
    with connect(f"ws://127.0.0.1:{server.port}/socket", proxy=None) as socket:
        socket.send("hello")
        assert socket.recv() == "hello"
