"""Keeps a test away from whatever database the application, the environment or `.env` names."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from unittest.mock import patch

from psycopg.pq import Conninfo

from agentkit.errors import SetupError
from agentkit.memory.access import OwnConnections
from agentkit.settings import Settings
from agentkit.store.memory import Change, MemoryFunctions
from agentkit.testing.loop import LoopThread

T = TypeVar("T")

_OWN_SETTINGS = {"schema", "lakebase_endpoint", "dev"}
_READ_BY_CONSTRUCTOR = {
    "api_token",
    "operator_token",
    "conversations",
    "trust_proxy",
    "no_auth",
    "allowed_origins",
    "console",
    "responses",
    "schedules",
}


def isolated(settings: Settings, database_url: str | None) -> Settings:
    """The application's settings, with a new schema in the named database or in the throwaway one."""
    if database_url is None:
        from agentkit.cli.dev.throwaway import throwaway_url  # it needs POSIX

        database_url = throwaway_url()
    elif not (isinstance(database_url, str) and database_url.strip()):
        raise SetupError("serve's database_url must be a connection string, or None for a throwaway Postgres.")
    own = {
        "database_url": database_url,
        "lakebase_endpoint": None,
        "schema_name": f"agentkit_test_{secrets.token_hex(8)}",
        "dev": False,  # it would make the developer's own credentials the user's
        "drain_timeout": 0,
        "agents": None,
        # A process that only serves HTTP leaves the work to others, and a test has none.
        "concurrency": settings.concurrency or Settings.model_fields["concurrency"].default,
    }
    return settings.model_copy(update=own)


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    if refused := sorted(changes.keys() & {"database_url", *_OWN_SETTINGS}):
        raise SetupError(f"A test's server has its own {', '.join(refused)}, which cannot be changed.")
    if refused := sorted(changes.keys() & _READ_BY_CONSTRUCTOR):
        raise SetupError(f"Give {', '.join(refused)} to DurableAgentServer(), which has already built its routes.")
    checked = Settings(**changes)
    return settings.model_copy(update={name: getattr(checked, name) for name in changes if changes[name] is not None})


@contextmanager
def without_libpq_variables() -> Iterator[None]:
    """libpq fills in from them whatever a connection string leaves out, and no string can switch `PGSERVICE` off."""
    names = {option.envvar.decode() for option in Conninfo.parse(b"") if option.envvar}
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def redirecting_clients(settings: Settings, loop: LoopThread, patience: float) -> Iterator[None]:
    """Every `AgentKitClient(owner=...)` uses the test's schema, whenever it was made and whatever it was given."""
    connections = _TestConnections(settings)
    stand_in = _FromAnyLoop(connections, loop)
    try:
        with patch.multiple(OwnConnections, stand_in=stand_in, erase_batch=stand_in.erase_batch):
            yield
    finally:
        loop.call(connections.close(), patience)


class _TestConnections(OwnConnections):
    stand_in = None
    erase_batch = OwnConnections.erase_batch  # as it is before it is redirected


class _FromAnyLoop:
    def __init__(self, connections: OwnConnections, loop: LoopThread) -> None:
        self.settings = connections.settings
        self._connections = connections
        self._loop = loop

    async def read_memory(self, read: Callable[[MemoryFunctions], Awaitable[T]]) -> T:
        return await asyncio.wrap_future(self._loop.submit(self._connections.read_memory(read)))

    async def change_memory(self, change: Change) -> Any:
        return await asyncio.wrap_future(self._loop.submit(self._connections.change_memory(change)))

    async def erase_batch(self, owner: str, after: int) -> int | None:
        return await asyncio.wrap_future(self._loop.submit(self._connections.erase_batch(owner, after)))
