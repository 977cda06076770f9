"""Rules that every framework's adapter follows in the same way."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar, cast

from agentkit.chat.convention import Message, Reply, invalid_input
from agentkit.context import InvocationContext
from agentkit.errors import AgentError, AttemptEnded
from agentkit.service.waiting import current_tool_call

UNKNOWN_OUTCOME = "This tool call was cut short. Its outcome is unknown: it may or may not have taken effect."
REJECTED = "The user did not approve this tool call, so it was not run."
MALFORMED = "This tool call was not run, because its arguments were not a valid JSON object. Call it again."
TOO_LARGE = "This tool call was run, but its result was too large to keep, so it is left out."

_BYTES_ROUND_A_RESULT = 512
_T = TypeVar("_T")

log = logging.getLogger("agentkit")


class Relay(Reply):
    """A reply that waits for no commit. An adapter waits only before a step that may have an effect outside."""

    def __init__(self, context: InvocationContext) -> None:
        super().__init__(context)
        self.shown: dict[str, Message] = {}
        """By id, the messages that earlier attempts have emitted. They are not emitted again."""
        self._drafts: dict[str | None, None] = {}
        self._loop = asyncio.get_running_loop()
        self._pending: list[Future[None]] = []

    async def recall(self) -> None:
        if self._context.is_replay:
            async for event in self._context.events():
                match event.data:
                    case {"type": "message", "message": {"id": str(id)}}:
                        self.shown[id] = event.data["message"]
                    case {"type": "usage"}:
                        self._count(event.data)

    async def delta(self, content: str, message_id: str | None = None) -> None:
        self._drafts[message_id] = None
        await super().delta(content, message_id)

    async def reasoning(self, content: str, message_id: str | None = None) -> None:
        self._drafts[message_id] = None
        await super().reasoning(content, message_id)

    async def retract(self, message_id: str | None = None) -> None:
        """Emits nothing unless there is such a draft."""
        if message_id in self._drafts:
            del self._drafts[message_id]
            await super().retract(message_id)

    async def retract_drafts(self) -> None:
        for id in list(self._drafts):
            await self.retract(id)

    def soon(self, emitting: Coroutine[Any, Any, None]) -> None:
        """For a framework's callbacks, which cannot wait, and may run in any thread."""
        self._pending.append(asyncio.run_coroutine_threadsafe(_without_failing(emitting), self._loop))

    @asynccontextmanager
    async def leaving_no_drafts(self) -> AsyncIterator[None]:
        """A block that is cancelled keeps its drafts, which are the last words of a turn that was interrupted."""
        try:
            yield
        except Exception:
            with suppress(AttemptEnded):
                await self._settle()
            raise
        await self._settle()

    async def _settle(self) -> None:
        while self._pending:
            if not (future := self._pending.pop()).done():
                await asyncio.wrap_future(future)
        await self.retract_drafts()

    async def message(self, message: Message) -> None:
        self._drafts.pop(message["id"], None)
        if self.shown.pop(message["id"], None) == message:
            self._messages[message["id"]] = message
        else:
            await super().message(message)

    async def _ask(self, event: dict[str, Any]) -> None:
        """An adapter has recorded the question already, in its conversation."""
        await self._emit(event)

    async def _emit(self, event: dict[str, Any], wait: bool = True) -> None:
        """A woken adapter goes on where it was. So an event is no echo, even if an earlier one was just like it."""
        await self._context._attempt.outbox.add_event(*self._context._encode_event(event), False)


async def _without_failing(emitting: Coroutine[Any, Any, None]) -> None:
    try:
        with suppress(AttemptEnded):
            await emitting
    except ValueError as error:
        log.warning("An event of the framework's was left out: %s", error)


class Unsuspendable:
    """Keeps an attempt's waits in memory, while it does something that a wake could only begin again."""

    def __init__(self, context: InvocationContext) -> None:
        self._attempt = context._attempt
        self._is_on = False

    def set(self, is_on: bool) -> None:
        self._attempt.steps_running += is_on - self._is_on
        self._is_on = is_on


@contextmanager
def naming_tool_calls(name: Callable[[], str]) -> Iterator[None]:
    """Tasks that start in the block ask `name` which call they belong to, whenever they wait or spawn."""
    token = current_tool_call.set(name)
    try:
        yield
    finally:
        current_tool_call.reset(token)


@asynccontextmanager
async def sharing_commits(context: InvocationContext) -> AsyncIterator[None]:
    """Lets a turn's writes gather for a moment. If it succeeds, all of them are committed when this ends."""
    outbox = context._attempt.outbox
    with outbox.gathering():
        yield
    await outbox.flush()


def well_encoded(value: _T) -> _T:
    """Half an emoji, which is left when text is cut short, cannot be put in a request to a model. `value` is JSON."""
    if not isinstance(value, str):
        return cast(_T, json.loads(well_encoded(json.dumps(value, ensure_ascii=False))))
    return cast(_T, value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def is_too_large(result: Any, max_bytes: int) -> bool:
    """Whether a tool's result would make a message that cannot be stored."""
    room = max_bytes - _BYTES_ROUND_A_RESULT
    if isinstance(result, str) and len(result) * len(r"\u0000") <= room:
        return False
    return len(json.dumps(result, ensure_ascii=False, default=str).encode(errors="backslashreplace")) > room


def require_paired(messages: Sequence[Message], waiting: Iterable[str] = ()) -> None:
    """No model takes a stray tool call or result. `waiting` has the ids of the calls just before `messages`."""
    due: list[object] = list(waiting)
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in due:
                raise invalid_input(f"messages.{index} must follow the tool call that its tool_call_id names")
            due.remove(message.get("tool_call_id"))
        elif due:
            break
        else:
            due = [call.get("id") for call in calls_in(message)]
    if due:
        raise invalid_input("each tool call must be followed by its tool message")


def calls_in(message: Message) -> list[Any]:
    calls = message.get("tool_calls") or []
    return calls if isinstance(calls, list) else [calls]


def bad_answer(problem: str) -> AgentError:
    return invalid_input(f"resume.value does not answer the interrupt: {problem}")
