"""Both columns of the table in from-databricks.md, each run on its own framework."""

import threading
from typing import Annotated

import pytest
from litestar import Router, get
from litestar.di import NamedDependency, Provide
from litestar.exceptions import ImproperlyConfiguredException, LitestarWarning
from litestar.params import FromPath, FromQuery, JSONBody
from litestar.testing import TestClient
from pydantic import BaseModel

from agentkit import AgentError, DurableAgentServer


class Order(BaseModel):
    item: str


def stamp(app):
    """ASGI middleware that adds a header."""

    async def stamped(scope, receive, send):
        async def add(message):
            await send({**message, "headers": [*message.get("headers", ()), (b"x-stamp", b"yes")]})

        await app(scope, receive, add)

    return stamped


async def shop() -> str:
    return "north"


def on_fastapi():
    fastapi = pytest.importorskip("fastapi")
    app, router = fastapi.FastAPI(), fastapi.APIRouter(prefix="/shop")
    app.add_middleware(stamp)

    @app.get("/orders/{id}")
    async def order(id: int, size: int = 1):
        if not id:
            raise fastapi.HTTPException(404, "No such order.")
        return [id, size]

    @app.post("/orders")
    async def create(order: Order):
        return [order.item]

    @app.get("/thread")
    def thread():
        return [threading.get_ident()]

    @router.get("/name")
    async def name(name: Annotated[str, fastapi.Depends(shop)]):
        return [name, threading.get_ident()]

    app.include_router(router)
    return app


def on_agentkit():
    app = DurableAgentServer(middleware=[stamp])

    @app.invoke
    async def invoke(input, context):
        return input

    @app.get("/orders/{id:int}")
    async def order(id: FromPath[int], size: FromQuery[int] = 1) -> list:
        if not id:
            raise AgentError("NO_ORDER", "No such order.", 404)
        return [id, size]

    @app.post("/orders")
    async def create(data: JSONBody[Order]) -> list:
        return [data.item]

    @app.get("/thread", sync_to_thread=True)
    def thread() -> list:
        return [threading.get_ident()]

    @get("/name", dependencies={"name": Provide(shop)})
    async def name(name: NamedDependency[str]) -> list:
        return [name, threading.get_ident()]

    app.register(Router("/shop", route_handlers=[name]))
    return app


@pytest.mark.usefixtures("configured")
@pytest.mark.parametrize(("build", "created", "invalid"), [(on_fastapi, 200, 422), (on_agentkit, 201, 400)])
def test_the_two_columns_do_the_same(build, created, invalid):
    with TestClient(build()) as http:
        order = http.get("/orders/7?size=2")
        assert (order.json(), order.headers["x-stamp"]) == ([7, 2], "yes")
        made = http.post("/orders", json={"item": "tea"})
        assert (made.status_code, made.json()) == (created, ["tea"])
        assert http.post("/orders", json={}).status_code == invalid
        name, loop_thread = http.get("/shop/name").json()
        assert name == "north"
        assert http.get("/thread").json() != [loop_thread]
        missing = http.get("/orders/0")
        assert (missing.status_code, missing.json()["detail"]) == (404, "No such order.")


def test_fastapis_habits_are_refused_or_warned_of():
    app = DurableAgentServer()

    async def unannotated():
        return {}

    async def annotated() -> dict:
        return {}

    def blocking() -> dict:
        return {}

    with pytest.raises(ImproperlyConfiguredException, match="annotat"):
        app.get("/a")(unannotated)
    with pytest.raises(ImproperlyConfiguredException, match="type"):
        app.get("/b/{id}")(annotated)
    with pytest.warns(LitestarWarning, match="sync_to_thread"):
        app.get("/c")(blocking)
