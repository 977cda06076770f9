"""Runs every test with both clients, against one shared server unless it starts its own."""

import inspect
from collections.abc import AsyncIterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from anyio.from_thread import start_blocking_portal
from psycopg.conninfo import conninfo_to_dict

from agentkit import AsyncClient, Client
from tests.client.gateway import Gateway
from tests.support.proxy import Proxy
from tests.support.shared import shared_server


class Awaited:
    """An `AsyncClient`, or one of its streams, driven from a test that is not async."""

    def __init__(self, portal, target):
        self._portal = portal
        self._target = target

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if inspect.iscoroutinefunction(found):
            return lambda *args, **kwargs: self._portal.call(lambda: found(*args, **kwargs))
        if callable(found):
            return lambda *args, **kwargs: Awaited(self._portal, found(*args, **kwargs))
        return found

    def __iter__(self):
        assert isinstance(self._target, AsyncIterable)
        items = aiter(self._target)
        try:
            while (item := self._portal.call(anext, items, None)) is not None:
                yield item
        finally:
            self._portal.call(items.aclose)


@pytest.fixture(params=["Client", "AsyncClient"])
def connect(request):
    with ExitStack() as stack:

        def connect(url, **options):
            if request.param == "Client":
                return stack.enter_context(Client(url, **options))
            portal = stack.enter_context(start_blocking_portal())
            return Awaited(portal, stack.enter_context(portal.wrap_async_context_manager(AsyncClient(url, **options))))

        yield connect


@pytest.fixture(scope="package")
def server(postgres, tmp_path_factory):
    with shared_server(postgres, tmp_path_factory.mktemp("shared")) as (server, _):
        yield server


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def gateway(server):
    with closing(Gateway(server)) as gateway:
        yield gateway


@pytest.fixture
def proxy(server):
    with closing(Proxy(f"port={server.port}")) as proxy:
        yield proxy


@pytest.fixture
def through_proxy(connect, proxy):
    """Makes clients whose connections `proxy.silence("client")` finds."""
    url = f"http://127.0.0.1:{conninfo_to_dict(proxy.url)['port']}"
    return lambda **options: connect(url, headers={"User-Agent": "agentkit client"}, **options)


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def in_thread(gate):
    with ThreadPoolExecutor() as threads:
        yield threads.submit
        gate.touch()  # or a failed test would wait for its call for ever
