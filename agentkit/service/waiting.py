"""What a handler's calls to sleep, wait, spawn and steer mean: their arguments, their keys and their results."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Any
from uuid import uuid4

from pydantic import ValidationError

from agentkit.engine.running.attempt import Attempt
from agentkit.engine.waiting.judging import Wait
from agentkit.engine.waiting.waits import Waits
from agentkit.errors import AgentError
from agentkit.service.agents import require_agent
from agentkit.service.options import Options, first_problem
from agentkit.store import values
from agentkit.store.journals import Entry, Letter, Spawn, Taking
from agentkit.store.records import Json, Request
from agentkit.telemetry import spans

When = float | timedelta | datetime

MAX_CHILDREN = 10_000
MAX_DEPTH = 16
_MAX_NAME = 512
_LONGEST_SECONDS = 1e9


class InsideStep:
    """A `with` block for a running step. It gives the keys that the step uses, which are free again if it fails."""

    __slots__ = ("_token", "keys", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.keys: list[str] = []

    def __enter__(self) -> list[str]:
        self._token = _current_step.set(self)
        return self.keys

    def __exit__(self, *_: object) -> None:
        _current_step.reset(self._token)


_current_step: ContextVar[InsideStep | None] = ContextVar("agentkit step", default=None)
current_tool_call: ContextVar[Callable[[], str]] = ContextVar("agentkit tool call", default=str)
"""Set by an adapter. It names the tool call that is running, the same in every attempt, or gives "" outside of one."""


class Child:
    """An invocation that `context.spawn` has stored."""

    def __init__(self, waits: Waits, name: str, entry: Entry) -> None:
        self.id = str(entry.child)
        self._waits = waits
        self._name = name
        self._entry = entry

    def __repr__(self) -> str:
        return f"Child(id={self.id!r})"

    async def result(self) -> Any:
        """Waits for its end, and returns its output. If it failed or was cancelled, raises `AgentError`."""
        wait = Wait("child", self._name, self._entry, f"child:{self.id}")
        letter = await self._waits.until_ended(wait)
        assert letter and letter.http_status
        result = json.loads(wait.value)
        if letter.http_status == 200:
            return result
        if result is None:
            raise AgentError("CANCELLED", "The child invocation was cancelled.", 409)
        raise AgentError(result["code"], result["message"], letter.http_status)


class Waiting:
    """A call is known by its name and its scope. A replay skips finished steps and tools, so each counts by itself."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._keys: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._children: set[str] | None = None

    async def sleep(self, name: str, when: When) -> None:
        asked = _timed(when, "a sleep's duration")
        asked.id = self._use_key("sleep", name)
        waits = await self._attempt.waits()
        await waits.until_ended(Wait("sleep", name, _begun(waits, asked), None))

    async def wait_for(self, name: str, timeout: When | None, sender: str | None = None) -> Any:
        if sender not in (None, "operator"):
            raise ValueError(f'a wait\'s sender is "operator", or None for anyone, not {sender!r:.80}')
        asked = Entry("", _is_nested()) if timeout is None else _timed(timeout, "a wait's timeout")
        asked.id = self._next_id("signal", checked_name(name, "a signal's name"))
        waits = await self._attempt.waits()
        # A retry's copy of a signal is no operator's, so that one approval cannot serve many invocations. Older code
        # may also have taken anybody's. Such a wait begins anew, under another id.
        while sender and (old := waits.journal.entries.get(asked.id)) and old.letter and not old.by_operator:
            asked.id += "+"
        wait = Wait("signal", name, _begun(waits, asked), f"signal:{name}", needs_operator=bool(sender))
        if await waits.until_ended(wait) is None:
            raise TimeoutError(f"no signal {name!r} came in time")
        return json.loads(wait.value)

    async def spawn(self, name: str, input: Any, detach: bool, options: dict[str, Any]) -> Child:
        text = values.encode(input, "The child's input", self._attempt.settings.max_payload_bytes)
        checked = _checked_options(options)
        if self._attempt.claim.depth >= MAX_DEPTH:
            raise ValueError(f"children can be nested {MAX_DEPTH} deep, and this invocation is at that depth")
        id = self._use_key("child", name)
        waits = await self._attempt.waits()
        if self._children is None:
            self._children = {entry.id for entry in waits.journal.entries.values() if entry.child}
        if id not in waits.journal.entries:
            if len(self._children) >= MAX_CHILDREN:
                raise ValueError(f"an invocation can spawn at most {MAX_CHILDREN:,} children")
            self._children.add(id)
            try:
                request = self._request(checked, text)
                await waits.spawn(Spawn(Entry(id, _is_nested(), child=request.id), bool(detach), request))
            except Exception:  # it was refused
                self._children.discard(id)
                self._keys.discard(id)
                raise
        return Child(waits, name, waits.journal.entries[id])

    async def steering(self) -> list[Any]:
        return await self.take_offers(self._next_id("steering", ""), None)

    async def take_offers(self, id: str, keys: Sequence[int] | None) -> list[Any]:
        waits = await self._attempt.waits()
        return [await _value(waits, letter) for letter in await waits.take(Taking(Entry(id, _is_nested()), keys))]

    def free_keys(self, keys: list[str]) -> None:
        self._keys.difference_update(keys)

    def _request(self, options: Options, input: Json) -> Request:
        """Only for a new child: a replay finds its old ones, even if their agent has since been removed."""
        claim = self._attempt.claim
        try:
            require_agent(self._attempt.roster, options.agent or "", private_too=True)
            request = options.request(uuid4(), claim.owner, input, self._attempt.settings)
        except AgentError as error:  # the handler's mistake, not its caller's
            raise ValueError(f"spawn's {error.message}") from None
        if trace := spans.current_context() or claim.trace:
            request.trace = trace
        return request

    def _use_key(self, kind: str, name: str) -> str:
        id = f"{kind}:{_scope()}:{checked_name(name, f'the name of a {kind}')}"
        if id in self._keys:
            raise ValueError(f"the {kind} {name!r} has been used already in this attempt; give each its own name")
        self._keys.add(id)
        if step := _current_step.get():
            step.keys.append(id)
        return id

    def _next_id(self, kind: str, name: str) -> str:
        series = f"{kind}:{_scope()}:{name}"
        self._counts[series] += 1
        return f"{series}:{self._counts[series]}"


def checked_name(name: object, what: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and values.is_storable_text(name)):
        raise ValueError(f"{what} is text of 1 to {_MAX_NAME} characters, without NUL: {name!r:.80}")
    return name


def _scope() -> str:
    call, step = current_tool_call.get()(), _current_step.get()  # asked in a step too, since an adapter acts on that
    name = f"step {step.name}" if step else call
    return blake2b(name.encode(errors="replace"), digest_size=12).hexdigest() if name else ""


def _is_nested() -> bool:
    return bool(_current_step.get() or current_tool_call.get()())


def _timed(when: object, what: str) -> Entry:
    if isinstance(when, datetime):
        if when.utcoffset() is None:
            raise ValueError(f"{what} is a datetime without a time zone; give it one, such as timezone.utc")
        if when.year > 9000:
            raise ValueError(f"{what} is too far in the future: {when}")
        return Entry("", _is_nested(), until=max(when.timestamp(), 0))
    seconds = when.total_seconds() if isinstance(when, timedelta) else when
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{what} is seconds, a timedelta or a datetime, not {when!r:.80}")
    if not 0 <= seconds <= _LONGEST_SECONDS:
        raise ValueError(f"{what} must be from 0 to 1e9 seconds, not {when!r:.80}")
    return Entry("", _is_nested(), seconds=float(seconds))


def _begun(waits: Waits, asked: Entry) -> Entry:
    """A time counts from the first attempt's call. A wait without one needs no entry until it ends."""
    if asked.id not in waits.journal.entries and (asked.until, asked.seconds) != (None, None):
        waits.journal.write(asked)
    return waits.journal.entries.get(asked.id, asked)


def _checked_options(options: dict[str, Any]) -> Options:
    if unknown := sorted(options.keys() - Options.model_fields.keys()):
        raise TypeError(
            f"spawn takes no {', '.join(unknown)}. Its options are {', '.join(Options.model_fields)}, detach"
        )
    try:
        return Options.model_validate(options)
    except ValidationError as error:
        raise ValueError(f"spawn's {first_problem(error)}") from None


async def _value(waits: Waits, letter: Letter) -> Any:
    return json.loads(await waits.value_of(letter))
