"""What a handler is given besides its input."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any, Literal, cast

from pydantic import BaseModel

from agentkit.databricks.request_auth import RequestAuth
from agentkit.engine.running.attempt import Attempt
from agentkit.engine.running.step_threads import StepThreads
from agentkit.service.waiting import Child, InsideStep, Waiting, When, checked_name
from agentkit.store import values
from agentkit.telemetry import spans

_RecoveryReason = Literal["crash", "drain", "retry"] | None


@dataclass(frozen=True, slots=True)
class StoredEvent:
    id: int
    attempt: int
    data: dict[str, Any]


class InvocationContext:
    """Says which invocation and attempt this is, stores its events and steps, and waits for it."""

    def __init__(self, attempt: Attempt) -> None:
        claim = attempt.claim
        self.invocation_id: str = claim.id
        self.session_id: str | None = claim.session_id
        self.agent: str | None = claim.agent or None
        self.attempt: int = claim.attempt
        self.is_replay: bool = claim.attempt > 1
        self.is_recovery: bool = claim.recovery_reason is not None
        self.started_version: str | None = claim.origin.version if claim.origin else claim.started_version
        self.recovery_reason = cast(_RecoveryReason, claim.recovery_reason)
        self.owner: str = claim.owner
        self.by_operator: bool = claim.by_operator
        self.metadata: dict[str, str] = dict(claim.metadata)
        self._attempt = attempt
        self._step_names: set[str] = set()

    def __repr__(self) -> str:
        return f"InvocationContext(invocation_id={self.invocation_id!r}, attempt={self.attempt})"

    @cached_property
    def request_auth(self) -> RequestAuth:
        """Its `client_for("user")` and `client_for("app")` give clients for the Databricks workspace."""
        attempt = self._attempt
        return RequestAuth(
            attempt.credential, attempt.settings, lambda: attempt.handler_is_running and not attempt.abandoned
        )

    @property
    def is_suspending(self) -> bool:
        """Whether the `CancelledError` that is unwinding the handler means a wait, after which it will run again."""
        return self._attempt.suspension is not None

    async def emit(self, event: Any, *, wait: bool = True) -> int:
        """Stores a JSON object as the invocation's next event, and returns its id once it is committed.

        With `wait=False` it returns before the commit, so a crash may void the id. Order is kept either way, and
        every event is committed before the result.
        """
        self._attempt.keep_unwinding()
        type, data = self._encode_event(event)
        if self._attempt.echoes and (stored := await self._attempt.echoes.id_of(data)):
            return stored
        return await self._attempt.outbox.add_event(type, data, wait)

    def _encode_event(self, event: Any) -> tuple[str, str]:
        self._require_own_loop()
        self._attempt.require_running()
        fields = event if type(event) is dict else _as_object(event)
        name = fields.get("type")
        if name is not None and type(name) is not str:
            name = values.json_form(name, "The event")  # an enum member counts as its value
        if isinstance(name, str) and name.startswith("run."):
            raise ValueError(f"event types that start with 'run.' are the server's own: {name[:80]!r}")
        data = values.encode(fields, "The event", self._attempt.settings.max_payload_bytes)
        return name if isinstance(name, str) and name and name.isprintable() else "message", data

    async def events(self, after: int = 0) -> AsyncIterator[StoredEvent]:
        """The events stored so far with ids above `after`, those of earlier attempts too."""
        self._require_own_loop()
        last = await self._attempt.outbox.flush()
        after = max(after, 0)
        while after < last and (page := await self._attempt.read_events(after)):
            for event in page[: last - after]:
                yield StoredEvent(event.id, event.attempt, json.loads(event.data))
            after = page[-1].id

    async def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs `fn` and stores its result, which later attempts get without running it. Returns the JSON form.

        A sync `fn` runs in a thread. One that raises stores nothing, and its name may be used again.
        """
        self._require_running()
        if checked_name(name, "a step's name") in self._step_names:
            raise ValueError(f"step {name!r} is already running or finished in this attempt; give each its own name")
        self._step_names.add(name)
        self._attempt.steps_running += 1
        try:
            stored = await self._stored_step(name) if self._attempt.claim.has_history else None
            return json.loads(stored or await self._run_step(name, fn, args, kwargs))
        finally:
            self._attempt.steps_running -= 1

    async def sleep(self, name: str, duration: When) -> None:
        """Waits for seconds or a `timedelta`, or until a `datetime` with a zone. `name` is its key, as a step's is."""
        self._require_running()
        await self._waiting.sleep(name, duration)

    async def wait_for(self, name: str, timeout: When | None = None, sender: Literal["operator"] | None = None) -> Any:
        """Returns the value of the next signal of this name, or raises `TimeoutError`.

        With `sender="operator"`, only an operator's signal counts.
        """
        self._require_running()
        return await self._waiting.wait_for(name, timeout, sender)

    async def spawn(self, name: str, input: Any = (), *, detach: bool = False, **options: Any) -> Child:
        """Stores an invocation of the same owner, once for each `name`. Unless detached, it ends with this one.

        `options` are a request's: `agent`, `session_id`, `on_busy`, `timeout`, `priority`, `metadata`, `run_at` and
        `webhook`.
        """
        self._require_running()
        return await self._waiting.spawn(name, input, detach, options)

    async def steering(self) -> list[Any]:
        """Takes the inputs that were sent to this session with `on_busy="steer"`, oldest first. It does not wait."""
        self._require_running()
        return await self._waiting.steering()

    @cached_property
    def _waiting(self) -> Waiting:
        return Waiting(self._attempt)

    async def _stored_step(self, name: str) -> str | None:
        try:
            return await self._attempt.stored_steps.take(name)
        except BaseException:
            self._step_names.discard(name)
            raise

    async def _run_step(self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        with InsideStep(name) as keys, spans.span(f"step {name}"):
            try:
                output = await _call(self._attempt.step_threads, fn, args, kwargs)
                result = values.encode(output, f"The result of step {name!r}", self._attempt.settings.max_payload_bytes)
            except BaseException:
                self._step_names.discard(name)
                self._waiting.free_keys(keys)
                raise
        await self._attempt.save_step(name, result)
        return result

    def _require_running(self) -> None:
        self._require_own_loop()
        self._attempt.keep_unwinding()
        self._attempt.require_running()

    def _require_own_loop(self) -> None:
        if asyncio.get_running_loop() is not self._attempt.task.get_loop():
            raise RuntimeError(
                "a context works only on its handler's event loop; from a thread, use asyncio.run_coroutine_threadsafe"
            )


def _as_object(event: Any) -> dict[str, Any]:
    fields = values.json_form(event, "The event") if isinstance(event, BaseModel) or is_dataclass(event) else event
    if not isinstance(fields, Mapping):
        raise TypeError(f"an event must be a JSON object, not {type(event).__name__}")
    return dict(fields)


async def _call(threads: StepThreads, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def in_thread() -> Any:
        try:
            return fn(*args, **kwargs)
        except StopIteration as error:  # a future cannot carry it, and would stay pending for ever
            raise RuntimeError("the step raised StopIteration") from error

    output = fn(*args, **kwargs) if inspect.iscoroutinefunction(fn) else await threads.run(in_thread)
    return await output if inspect.isawaitable(output) else output
