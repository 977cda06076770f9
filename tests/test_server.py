"""The application object: what it registers, what it takes from Litestar, and how it starts."""

import asyncio
import functools
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
from litestar import Request, Response, Router, asgi, get, post
from litestar.config.compression import CompressionConfig
from litestar.datastructures import State
from litestar.exceptions import NotAuthorizedException
from litestar.params import FromPath, FromQuery
from litestar.testing import AsyncTestClient, TestClient
from litestar.types import Receive, Scope, Send

from agentkit import AgentError, DurableAgentServer
from agentkit.errors import SetupError
from tests.support.calls import API, new_id, parse
from tests.support.shared import error_of

VERBS = {"get": 200, "post": 201, "put": 200, "patch": 200, "delete": 200}


async def echo(input, context):
    await context.emit({"type": "status"})
    return {"echo": input}


def plain(input, context):
    return input


async def generator(input, context):
    yield input


@pytest.fixture
def build(shared_url):
    def build(*routes, handler=echo, **options):
        app = DurableAgentServer(*routes, database_url=shared_url, **options)
        app.invoke(handler)
        return app

    return build


def body(**fields):
    return {"id": new_id(), "input": "hi", **fields}


@pytest.mark.parametrize("role", ["invoke", "recover"])
def test_a_role_takes_one_async_function_and_returns_it(role):
    register = getattr(DurableAgentServer(), role)
    for unsuitable in (plain, generator, None):
        with pytest.raises(TypeError, match="async function"):
            register(unsuitable)
    assert register(echo) is echo
    with pytest.raises(ValueError, match=f"already has its {role} handler"):
        register(echo)


def test_a_handler_must_be_callable_with_an_input_and_a_context():
    async def one(input):
        pass

    async def three(input, context, model):
        pass

    @functools.wraps(three)
    async def decorated(input, context):
        return await three(input, context, "small")

    for unsuitable in (one, three):
        with pytest.raises(TypeError, match=r"\(input, context\)"):
            DurableAgentServer().invoke(unsuitable)
    for suitable in (decorated, functools.partial(three, model="small")):
        assert DurableAgentServer().invoke(suitable) is suitable


def test_importing_the_package_loads_no_optional_machinery():
    code = "import sys; from agentkit import *; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "agentkit" in loaded
    assert not loaded & {"alembic", "sqlalchemy", "databricks", "langgraph", "openai", "mlflow"}


def test_no_connection_is_opened_before_startup():
    with socket.create_server(("127.0.0.1", 0)) as database:
        app = DurableAgentServer(database_url=f"postgresql://agent@127.0.0.1:{database.getsockname()[1]}/agent")
        app.invoke(echo)
        assert API in app.openapi_schema.paths
        database.setblocking(False)
        with pytest.raises(BlockingIOError):
            database.accept()


def test_a_misspelled_keyword_is_named():
    with pytest.raises(TypeError, match="concurency"):
        DurableAgentServer(concurency=1)


@pytest.mark.anyio
async def test_startup_fails_without_an_invoke_handler():
    app = DurableAgentServer()
    app.recover(echo)
    with pytest.raises(SetupError, match=r"@app\.invoke"):
        async with app.lifespan():
            pass


@pytest.mark.parametrize("recovers", [False, True])
def test_startup_warns_only_if_nothing_recovers(build, caplog, recovers):
    app = build()
    if recovers:
        app.recover(echo)
    with TestClient(app):
        assert ("@app.recover" in caplog.text) != recovers


def test_litestars_test_client_serves_every_mode(build):
    with TestClient(build()) as client:
        assert client.post(API, json=body()).json()["output"] == {"echo": "hi"}
        assert [event.id for event in parse(client.post(API, json=body(stream=True)))] == [1, 2, 3]
        accepted = client.post(API, json=body(background=True)).json()
        assert list(parse(client.get(accepted["events_url"])))[-1].type == "run.completed"


@pytest.mark.anyio
async def test_async_test_clients_wait_for_a_slow_handler_and_an_app_can_start_twice(build):
    async def slow(input, context):
        return await asyncio.sleep(0.6, input)  # long enough for the server to watch for a disconnect

    app = build(handler=slow)
    async with AsyncTestClient(app) as client:
        assert (await client.post(API, json=body())).json()["output"] == "hi"
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        assert "lifespan" in error_of(await client.post(API, json=body()), 503, "UNAVAILABLE")
        async with app.lifespan():
            assert (await client.post(API, json=body())).json()["output"] == "hi"


def test_handlers_run_inside_the_programs_hooks(build):
    seen = []

    @asynccontextmanager
    async def resource(app):
        seen.append("open")
        yield
        seen.append("close")

    async def handler(input, context):
        seen.append("handler")

    hooks = {"on_startup": [lambda: seen.append("startup")], "on_shutdown": [lambda: seen.append("shutdown")]}
    with TestClient(build(handler=handler, lifespan=[resource], **hooks)) as client:
        client.post(API, json=body())
    assert seen == ["open", "startup", "handler", "close", "shutdown"]


def test_litestars_arguments_take_effect(build):
    @get("/greeting")
    async def greeting(state: State) -> str:
        raise KeyError(state.word)

    async def guard(connection, _):
        if connection.method == "POST" and (await connection.json())["input"] != "hi":
            raise NotAuthorizedException("Say hi.")

    app = build(
        [greeting],
        state=State({"word": "hello"}),
        guards=[guard],
        exception_handlers={KeyError: lambda _, error: Response(error.args[0], status_code=418)},
        compression_config=CompressionConfig("gzip", minimum_size=1),
    )
    with TestClient(app) as client:
        assert client.get("/greeting").text == "hello"
        assert error_of(client.post(API, json=body(input="no")), 401, "UNAUTHORIZED") == "Say hi."
        reply = client.post(API, json=body())
        assert (reply.headers["content-encoding"], reply.json()["output"]) == ("gzip", {"echo": "hi"})
        assert [event.id for event in parse(client.post(API, json=body(stream=True)))] == [1, 2, 3]


@pytest.mark.parametrize(("path", "root_path"), [("/agent", ""), ("", "/agent")])
def test_the_urls_of_a_background_call_include_the_prefix(build, path, root_path):
    with TestClient(build(path=path), root_path=root_path) as client:
        accepted = client.post(f"/agent{API}", json=body(background=True)).json()
        assert accepted["status_url"] == f"/agent{API}/{accepted['id']}"
        assert list(parse(client.get(accepted["events_url"])))[-1].type == "run.completed"


def test_every_verb_can_share_one_path_and_is_documented(build):
    app = build()
    for verb in VERBS:

        async def route(name: FromPath[str]) -> dict:
            return {"name": name}

        assert getattr(app, verb)("/things/{name:str}", operation_id=verb)(route) is route
    with TestClient(app) as client:
        documented = client.get("/schema/openapi.json").json()["paths"]["/things/{name}"]
        for verb, status in VERBS.items():
            reply = client.request(verb, "/things/a")
            assert (reply.status_code, reply.json()) == (status, {"name": "a"})
            assert str(status) in documented[verb]["responses"]
        allowed = client.options("/things/a").headers["allow"].lower().split(", ")
        assert set(allowed) == {*VERBS, "options"}


async def own_route(request: Request) -> dict:
    return {"own": [str(value) for value in request.path_params.values()]}


def built_in_answers(client, prefix=""):
    reply = client.post(f"{prefix}{API}/{new_id()}/signals", json={"name": "go"})
    return reply.json().get("detail") == "There is no invocation with that id."


@pytest.mark.parametrize(
    ("way", "ending"),
    [
        *((way, "{id:str}/signals") for way in ("argument", "router", "decorator", "hook")),
        *(("decorator", ending) for ending in ("{id:uuid}/signals", "{run:str}/signals/", "{id:str}/{action:str}")),
        ("argument", "{run:uuid}/signals"),
    ],
)
def test_the_route_for_signals_gives_way_to_the_programs_own(build, way, ending):
    path, id = f"{API}/{ending}", new_id()
    options = {
        "argument": {"route_handlers": [post(path)(own_route)]},
        "router": {"route_handlers": [Router(API, route_handlers=[post(ending)(own_route)])]},
        "hook": {"on_startup": [lambda app: app.post(path)(own_route)]},
    }
    app = build(path="/agent", **options.get(way, {}))
    if way == "decorator":
        app.post(path)(own_route)
    with TestClient(app) as client:
        reply = client.post(f"/agent{API}/{id}/signals", json={"name": "go"})
        assert (reply.status_code, reply.json()["own"][0]) == (201, id)
        documented = client.get("/agent/schema/openapi.json").text
        assert "OwnRoute" in documented
        assert "signalInvocation" not in documented


def test_it_gives_way_to_an_asgi_route_too(build):
    @asgi(f"{API}/{{id:str}}/signals", copy_scope=False)
    async def own(scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "own"})

    with TestClient(build([own])) as client, client.websocket_connect(f"{API}/{new_id()}/signals") as connection:
        assert connection.receive_text() == "own"


@pytest.mark.parametrize("parameter", ["{id:str}", "{id:uuid}", "{run:str}"])
def test_it_stays_beside_another_method_and_other_paths(build, parameter):
    app, id = build(), new_id()
    app.get(f"{API}/{parameter}/signals")(own_route)
    app.post(f"{API}/{parameter}/notes")(own_route)
    app.post("/{anything:path}")(own_route)
    with TestClient(app) as client:
        assert built_in_answers(client)
        assert client.get(f"{API}/{id}/signals").json() == {"own": [id]}
        assert "signalInvocation" in client.get("/schema/openapi.json").text


def test_it_is_documented_before_startup_and_follows_each_applications_own_rules(build):
    guarded, prefixed = build(api_token="sesame"), build(path="/agent")
    assert guarded.openapi_schema.paths[f"{API}/{{id}}/signals"].post
    with TestClient(guarded) as first, TestClient(prefixed) as second:
        assert first.post(f"{API}/{new_id()}/signals", json={"name": "go"}).status_code == 401
        assert built_in_answers(second, "/agent")


def test_a_delete_without_a_body_is_204_unless_it_says_otherwise(build):
    app = build()

    @app.delete("/now")
    @app.delete("/later", status_code=202)
    async def remove() -> None:
        pass

    with TestClient(app) as client:
        assert [client.delete(path).status_code for path in ("/now", "/later")] == [204, 202]


def test_errors_of_custom_routes_have_the_usual_shape(build, caplog):
    app = build()

    @app.get("/divide")
    async def divide(by: FromQuery[int]) -> float:
        if by < 0:
            raise AgentError("NEGATIVE", "Too low.", 409)
        return 1 / by

    with TestClient(app) as client:
        assert error_of(client.get("/divide?by=-1"), 409, "NEGATIVE") == "Too low."
        assert "by: " in error_of(client.get("/divide?by=x"), 400, "BAD_REQUEST")
        assert "division" not in error_of(client.get("/divide?by=0"), 500, "INTERNAL_ERROR")
    assert "ZeroDivisionError" in caplog.text
