"""The application under test, and how it is started and stopped."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import httpx

from agentkit.errors import SetupError
from agentkit.memory.access import checked_text
from agentkit.server import DurableAgentServer
from agentkit.service.waiting import checked_name
from agentkit.settings import Settings
from agentkit.testing import isolation
from agentkit.testing.host import Host
from agentkit.testing.http import http_client
from agentkit.testing.loop import shared_loop
from agentkit.testing.rig import Rig
from agentkit.testing.run import Run, start
from agentkit.testing.schema import temporary_schema

_SECONDS_TO_START_OR_STOP = 30
_LONGEST_SECONDS = 1e9


class Agent:
    """What `serve` gives. Its methods block, in async tests too: the application has a thread of its own."""

    def __init__(self, rig: Rig, settings: Settings, http: httpx.Client) -> None:
        self.http = http
        self._rig = rig
        self._settings = settings

    def invoke(self, input: Any, *, owner: str = "", operator: bool = False, **options: Any) -> Any:
        """Runs the agent and returns its output, as `start(...).result()` does."""
        __tracebackhide__ = True
        return self.start(input, owner=owner, operator=operator, **options).result()

    def start(self, input: Any, *, owner: str = "", operator: bool = False, **options: Any) -> Run:
        """Returns once the invocation is stored. `options` are a request's, such as `session_id`.

        With `operator=True`, an operator sends it for the owner.
        """
        return start(self._rig, input, checked_text(owner, "owner", shortest=0), options, operator)

    def crash_after(self, step: str) -> None:
        """The next attempt to store a step of this name crashes as soon as it has. Call this before the run starts."""
        self._rig.host.crashes.append(checked_name(step, "a step's name"))

    def skip(self, *, days: float = 0, hours: float = 0, minutes: float = 0, seconds: float = 0) -> None:
        """Lets that much time pass for sleeps, timeouts and retries, and returns when the agent has caught up."""
        span = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()
        if not 0 < span <= _LONGEST_SECONDS:
            raise ValueError(f"skip takes more than 0 and up to 1e9 seconds in all, as in skip(days=2), not {span:g}")
        self._rig.skip(span)

    def restart(self, **settings: Any) -> None:
        """Stops the server and starts it again, as a deploy does, with any changed settings."""
        self._settings = isolation.changed(self._settings, settings)
        self._rig.call(self._rig.host.stop(), _SECONDS_TO_START_OR_STOP)
        self._rig.call(self._rig.host.start(self._settings), _SECONDS_TO_START_OR_STOP)


@contextmanager
def serve(
    app: DurableAgentServer, *, database_url: str | None = None, patience: float = 10, **settings: Any
) -> Iterator[Agent]:
    """Runs `app` in this process, on a new schema in a throwaway Postgres or in `database_url`, and drops that after.

    No call of the kit waits for longer than `patience` seconds. `settings` replace the application's.
    """
    _check(app, patience)
    loop = shared_loop()
    with ExitStack() as stack:
        stack.enter_context(isolation.without_libpq_variables())
        own = isolation.changed(isolation.isolated(app.settings, database_url), settings)
        schema = stack.enter_context(temporary_schema(own))
        stack.enter_context(isolation.redirecting_clients(own, loop, _SECONDS_TO_START_OR_STOP))
        host = Host(app, schema)
        rig = Rig(loop, host, schema, patience)
        rig.call(host.start(own), _SECONDS_TO_START_OR_STOP)
        stack.callback(rig.close, _SECONDS_TO_START_OR_STOP)
        yield Agent(rig, own, stack.enter_context(http_client(app, rig)))
    if host.crashes:  # or a misspelt name would make a test pass that has tested nothing
        raise AssertionError(
            f"crash_after({host.crashes[0]!r}) crashed nothing. The steps stored were {list(host.step_names)!r:.1000}."
        )


def _check(app: DurableAgentServer, patience: float) -> None:
    if not isinstance(app, DurableAgentServer):
        raise TypeError(f"serve takes a DurableAgentServer, not {app!r:.80}")
    if isinstance(patience, bool) or not (isinstance(patience, int | float) and 0 < patience <= _LONGEST_SECONDS):
        raise ValueError(f"patience must be more than 0 and up to 1e9 seconds, not {patience!r:.80}")
    if app._process:
        raise SetupError("This application is running already. End the other `serve` or test client first.")
