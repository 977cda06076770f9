"""How an attempt reaches the MCP servers of the tools in `agent.toml`. Needs `httpx2`, which `mcp` brings."""

import asyncio
import hashlib
import logging
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import httpx2

from agentkit.config.project import Project, Tool, find_project
from agentkit.databricks.request_auth import RequestAuth
from agentkit.databricks.tools import path_of
from agentkit.errors import AgentError, AttemptEnded

if TYPE_CHECKING:
    from databricks.sdk.config import Config

log = logging.getLogger("agentkit")

CALL_SECONDS = 300
"""For one call of a tool. A warehouse may have to start first."""
LIST_SECONDS = 20
"""For a server to list its tools, in a project that can go on without them."""
_CLOSE_SECONDS = 2
_LONGEST_NAME = 64
_NO_ANSWER = (-32000, -32001)
"""The codes that MCP's client gives a closed connection and a timeout."""

_holders: set[asyncio.Task[None]] = set()
"""The loop keeps no task alive, and one whose server hangs may outlast its attempt."""


class _Named(Protocol):
    name: str


class _Context(Protocol):
    @property
    def request_auth(self) -> RequestAuth: ...

    async def emit(self, event: Any) -> int: ...


_C = TypeVar("_C")
_T = TypeVar("_T", bound=_Named)


@dataclass(frozen=True)
class McpServer:
    name: str
    url: str
    auth: httpx2.Auth
    note_failure: Callable[[Exception], Awaitable[None]]
    """For a framework's client to await with whatever a call of a tool has raised."""


_Connect = Callable[[McpServer], AbstractAsyncContextManager[tuple[_C, Sequence[_T]]]]


@asynccontextmanager
async def mcp_tools(context: _Context, connect: _Connect[_C, _T]) -> AsyncIterator[list[tuple[str, _C, _T]]]:
    """Connects to all of the servers at once, as the caller or as the app, until the block ends.

    `connect` gives a framework's client and its tools. Each tool is yielded after a name of its own and its client.
    """
    project = _project()
    skips = project.agent.unavailable_tools == "skip"
    connections = [_Connection(entry, context, connect, skips) for entry in project.tools]
    try:
        if connections:
            await asyncio.wait([each.settled for each in connections], timeout=LIST_SECONDS if skips else None)
        found = [(each.entry.name, client, tool) for each in connections for client, tool in await each.tools()]
        yield _with_fixed_names(found) if skips else _with_short_names(found)
    finally:
        if holders := [each.close() for each in connections]:
            await asyncio.wait(holders, timeout=_CLOSE_SECONDS)


def _with_short_names(found: list[tuple[str, _C, _T]]) -> list[tuple[str, _C, _T]]:
    uses = Counter(tool.name for _, _, tool in found)
    return [
        (f"{prefix}_{tool.name}"[:_LONGEST_NAME] if uses[tool.name] > 1 else tool.name, client, tool)
        for prefix, client, tool in found
    ]


def _with_fixed_names(found: list[tuple[str, _C, _T]]) -> list[tuple[str, _C, _T]]:
    """Approvals go by a tool's name, so it must not depend on which of the other servers are up."""
    return [(_shortened(f"{prefix}_{tool.name}"), client, tool) for prefix, client, tool in found]


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    ending = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name[: _LONGEST_NAME - len(ending)] + ending


class _Connection(Generic[_C, _T]):
    """To one server. A task of its own holds it, so that its failing or hanging touches nothing else."""

    def __init__(self, entry: Tool, context: _Context, connect: _Connect[_C, _T], skips: bool) -> None:
        self.entry = entry
        self.settled: asyncio.Future[list[tuple[_C, _T]] | Exception] = asyncio.get_running_loop().create_future()
        self._context, self._skips = context, skips
        self._auth: McpAuth | None = None
        self._is_reported = False
        self._closing = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(connect))
        _holders.add(self._holder)
        self._holder.add_done_callback(_holders.discard)

    async def tools(self) -> list[tuple[_C, _T]]:
        """Does not wait. If they have not been listed, it raises, or reports that and returns none."""
        if not self.settled.done():
            self.close()
            await self._report(_problem(self.entry, f"its server did not list its tools within {LIST_SECONDS} s"))
            return []
        if not isinstance(outcome := self.settled.result(), Exception):
            return outcome
        if self._auth is None and (not self._skips or isinstance(outcome, AttemptEnded)):
            raise outcome
        log.warning("Cannot load the tool %s.", self.entry.name, exc_info=outcome)
        if self._auth is None:
            error = _problem(self.entry, f"the {self.entry.auth}'s credentials are missing")
        else:
            error = _unavailable(self.entry, self._auth.status)
        if not self._skips:
            raise error
        await self._report(error)
        return []

    def close(self) -> asyncio.Task[None]:
        if not (self.settled.done() or self._closing.is_set()):
            self._holder.cancel()
        self._closing.set()
        return self._holder

    async def _hold(self, connect: _Connect[_C, _T]) -> None:
        try:
            config = (await asyncio.to_thread(self._context.request_auth.client_for, self.entry.auth)).config
            self._auth = McpAuth(config)
            server = McpServer(self.entry.name, config.host + path_of(self.entry), self._auth, self._note_failure)
            async with connect(server) as (client, tools):
                self.settled.set_result([(client, tool) for tool in tools])
                await self._closing.wait()
        except Exception as error:
            if self.settled.done():  # the turn has all that it needs of this server
                log.warning("The connection to the tool %s ended badly.", self.entry.name, exc_info=error)
            else:
                self.settled.set_result(error)
        finally:
            if not self.settled.done():
                self.settled.set_result(ConnectionError("connecting was cancelled"))

    async def _note_failure(self, error: Exception) -> None:
        """A tool may fail though its server is up. That is not reported here."""
        if not (self._skips and self._auth):
            return
        if (status := self._auth.status) and status >= 400:
            await self._report(_unavailable(self.entry, status, "run the call"))
        elif _is_lost(error):
            await self._report(_unavailable(self.entry, None))

    async def _report(self, error: AgentError) -> None:
        if not self._is_reported:
            self._is_reported = True
            log.warning("%s The turn goes on without it.", error.message)
            await self._context.emit({"type": "tool_unavailable", "tool": self.entry.name, "message": error.message})


def _is_lost(error: BaseException | None) -> bool:
    """Whether no answer came. Each framework wraps that cause in errors of its own."""
    if error is None:
        return False
    is_lost = isinstance(error, httpx2.HTTPError | TimeoutError) or getattr(error, "code", None) in _NO_ANSWER
    return is_lost or _is_lost(error.__cause__)


def _unavailable(entry: Tool, status: int | None, task: str = "list its tools") -> AgentError:
    """Quotes neither the server nor the framework, which might repeat the token."""
    if status in (401, 403):
        return _problem(entry, f"its server refused the {entry.auth}'s credentials (HTTP {status})")
    if status is None or status >= 500:  # the Agents SDK raises on a 5xx before `McpAuth` can see it
        return _problem(entry, "its server is down or cannot be reached")
    return _problem(entry, f"its server did not {task} (HTTP {status})")


def _problem(entry: Tool, cause: str) -> AgentError:
    return AgentError("TOOL_UNAVAILABLE", f'The tool "{entry.name}" in agent.toml is unavailable: {cause}.', 424)


@cache
def _project() -> Project:
    return find_project()


class McpAuth(httpx2.Auth):
    """Keeps no token: the app's is renewed, and a user's is withdrawn when the attempt ends."""

    def __init__(self, config: "Config") -> None:
        self._config = config
        self.status: int | None = None
        """Of the answer to the latest POST. The frameworks' errors do not keep it."""

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers.update(await asyncio.to_thread(self._config.authenticate))
        if request.method != "POST":
            yield request
            return
        self.status = None
        self.status = (yield request).status_code
