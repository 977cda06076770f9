"""Runs the application on the kit's event loop, and watches its attempts. Its coroutines run on that loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any, TypeVar
from unittest.mock import patch

from agentkit.databricks.request_auth import UserCredential
from agentkit.engine.running.attempt import Attempt
from agentkit.engine.running.stuck import where_is
from agentkit.engine.worker import Worker
from agentkit.server import DurableAgentServer
from agentkit.service.invocations import Invocations
from agentkit.service.process import Process
from agentkit.settings import Settings
from agentkit.store.threads import in_own_thread
from agentkit.testing.schema import Schema

T = TypeVar("T")

USER_TOKEN = "agentkit-testing-user-token"


class Host:
    def __init__(self, app: DurableAgentServer, schema: Schema) -> None:
        self.crashes: list[str] = []
        """The steps after which a crash is yet to come."""
        self.step_names: dict[str, None] = {}
        self.errors: dict[str, Exception] = {}
        """What each invocation's latest attempt has raised."""
        self._app = app
        self._schema = schema
        self._run_handler = app._run_handler
        self._life: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()
        self._releases: list[asyncio.Future[None]] = []

    async def start(self, settings: Settings) -> None:
        started = asyncio.get_running_loop().create_future()
        self._stopping.clear()
        self._life = life = asyncio.create_task(self._live(settings, started))
        try:
            await asyncio.wait([started, life], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not started.done():
                self._life = None
                life.cancel()
        if life.done():
            life.result()

    async def stop(self) -> None:
        life, self._life = self._life, None
        if life:
            try:
                await asyncio.gather(*self._releases)
            finally:
                self._stopping.set()
                await life

    async def as_owner(self, owner: str, act: Callable[[Invocations], Awaitable[T]], operator: bool) -> T:
        """Comes in behind the checks of who may call."""
        credential = UserCredential(USER_TOKEN) if self._app._acts_as_user and not operator else None
        with closing(self._process.invocations(owner, credential)) as invocations:
            invocations.reaches_private, invocations.by_operator = True, operator
            return await act(invocations)

    async def resting(self) -> dict[int, int]:
        """The invocations that do nothing but wait in memory, and how many letters each has seen."""
        in_memory = self._worker.runner.post.in_memory
        return {key: len(waits.journal.letters) for key, waits in in_memory.items() if waits.is_resting}

    async def bring_forward(self, seconds: float) -> None:
        for waits in self._worker.runner.post.in_memory.values():
            waits.bring_forward(seconds)

    async def hurry(self) -> None:
        """Or the worker might notice only at its next poll."""
        for loop in (self._worker.runner.post.loop, self._worker._chores.loop, self._worker._claimer.loop):
            loop.wake()

    async def whereabouts(self) -> dict[int, str]:
        return {fence.key: where_is(attempt.task) for fence, attempt in self._worker.runner.attempts.items()}

    @property
    def _process(self) -> Process:
        assert self._app._process
        return self._app._process

    @property
    def _worker(self) -> Worker:
        return self._process._worker

    async def _live(self, settings: Settings, started: asyncio.Future[None]) -> None:
        """One task, because a lifespan has to end in the task that began it."""
        # A server that needs credentials would ask for a proxy, and call the workspace as it starts.
        with patch.multiple(self._app, settings=settings, _needs_credential=False, _run_handler=self._watch):
            async with self._app.lifespan():
                started.set_result(None)
                await self._stopping.wait()

    async def _watch(self, input: Any, attempt: Attempt) -> Any:
        attempt.suspends_at_once = True  # a test should meet the replay that follows a long wait
        attempt.on_step_stored = partial(self._crash_if_asked, attempt)
        self.errors.pop(attempt.claim.id, None)
        try:
            return await self._run_handler(input, attempt)
        except Exception as error:
            if not (attempt.abandoned or attempt.suspension):
                self.errors[attempt.claim.id] = error
            raise

    def _crash_if_asked(self, attempt: Attempt, step: str) -> None:
        self.step_names[step] = None
        if step in self.crashes and not attempt.abandoned:
            self.crashes.remove(step)
            attempt.abandon()
            self._releases.append(asyncio.ensure_future(in_own_thread(self._schema.release_as_crashed, attempt.fence)))
            raise asyncio.CancelledError
