"""One thin method for each SQL function. What each guarantees is written above it, in `sql/`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, cached_property
from typing import Any, Literal, TypeVar
from uuid import UUID

import msgspec
from psycopg import sql

from agentkit.store.budgets import SMALL_BYTES, Hold
from agentkit.store.connections.database import Channel
from agentkit.store.records import (
    AcceptReply,
    ActiveAttempt,
    Append,
    Backlog,
    Claim,
    Ending,
    Event,
    Fence,
    FinishReply,
    Invocation,
    Json,
    Offer,
    Page,
    Progress,
    Renewal,
    Request,
    Selection,
    Step,
    WorkerState,
)

T = TypeVar("T")
Chore = Literal[
    "fail_overdue", "free_stopped", "fail_unrecoverable", "fail_crashing", "admit_submitted", "apply_cancel_requests"
]
Part = Literal["input", "output", "attempts"]

_ACCEPT_REPLY = msgspec.json.Decoder(AcceptReply)
_ACTIVE = msgspec.json.Decoder(list[ActiveAttempt])
_BACKLOG = msgspec.json.Decoder(Backlog)
_BOOLEAN = msgspec.json.Decoder(bool)
_CLAIMS = msgspec.json.Decoder(list[Claim])
_COUNT = msgspec.json.Decoder(int)
_EVENTS = msgspec.json.Decoder(list[Event])
_FENCES = msgspec.json.Decoder(set[Fence])
_FINISH_REPLY = msgspec.json.Decoder(FinishReply)
_INVOCATION: msgspec.json.Decoder[Invocation | None] = msgspec.json.Decoder(Invocation | None)
_PAGE = msgspec.json.Decoder(Page)
_PINS = msgspec.json.Decoder(list[int])
_PROGRESS = msgspec.json.Decoder(list[Progress])
_RENEWAL = msgspec.json.Decoder(Renewal)
_TEXT: msgspec.json.Decoder[str | None] = msgspec.json.Decoder(str | None)
_json = msgspec.json.encode

# The offset keeps Postgres from calling the function once for each mention of its reply.
_OR_ITS_SIZE = sql.SQL("""
    select case when octet_length(reply::text) > {} then to_json(octet_length(reply::text)) else reply end
    from ({} offset 0) called (reply)
""")


class Oversized(Exception):
    """A reply was not sent, because it is larger than its reader has room for."""

    def __init__(self, size: int) -> None:
        self.size = size


class Functions:
    """The functions of one schema, called over one channel."""

    def __init__(self, channel: Channel, schema: str, largest_reply: int | None = None) -> None:
        self._channel = channel
        self._largest_reply = largest_reply
        self._schema = schema

    @cached_property
    def small(self) -> "Functions":
        """The same, but a read of a list or an object raises `Oversized` if that needs a budget."""
        return Functions(self._channel, self._schema, 2 * SMALL_BYTES)  # a full page of small events has room

    async def read_within(self, hold: Hold, read: "Callable[[Functions], Awaitable[T]]") -> T:
        """A large reply is fetched only once `hold` has room for it."""
        try:
            return await read(self.small)
        except Oversized as reply:
            await hold.take(reply.size)
        return await read(self)

    async def accept_invocations(
        self, requests: Sequence[Request], offer: Offer, full: bool, idle: int, thorough: bool
    ) -> AcceptReply:
        return await self._call("accept_invocations", _ACCEPT_REPLY, _json(requests), *offer, full, idle, thorough)

    async def claim_invocations(self, offer: Offer, can_recover: bool) -> list[Claim]:
        return await self._call("claim_invocations", _CLAIMS, *offer, can_recover)

    async def attempts_claimed(self, offer: Offer) -> list[Claim]:
        return await self._call("attempts_claimed", _CLAIMS, offer.worker, offer.token)

    async def append_events(self, appends: Sequence[Append], worker: str) -> set[Fence]:
        return await self._call("append_events", _FENCES, _json(appends), worker)

    async def save_steps(self, steps: Sequence[Step]) -> set[Fence]:
        return await self._call("save_steps", _FENCES, _json(steps))

    async def finish_attempts(self, endings: Sequence[Ending], offer: Offer) -> FinishReply:
        return await self._call("finish_attempts", _FINISH_REPLY, _json(endings), *offer)

    async def cancel_invocations(self, keys: Sequence[int]) -> int:
        return await self._call("cancel_invocations", _COUNT, _array(keys))

    async def renew_worker(self, state: WorkerState) -> Renewal:
        return await self._call("renew_worker", _RENEWAL, _json(state))

    async def read_attempts_of(self, worker: str) -> list[ActiveAttempt]:
        return await self._call("read_attempts_of", _ACTIVE, worker)

    async def release_strays(self, fences: Sequence[Fence]) -> int:
        return await self._call("release_strays", _COUNT, _json(fences))

    async def release_stale(self, worker: str, limit: int) -> int:
        return await self._call("release_stale", _COUNT, worker, limit)

    async def retire_worker(self, worker: str) -> int:
        return await self._call("retire_worker", _COUNT, worker)

    async def fail_stranded(self, worker: str, limit: int) -> int:
        return await self._call("fail_stranded", _COUNT, worker, limit)

    async def spent_pins(self, worker: str, pins: Sequence[int]) -> list[int]:
        return await self._call("spent_pins", _PINS, worker, _array(pins))

    async def do_chore(self, chore: Chore, limit: int) -> int:
        return await self._call(chore, _COUNT, limit)

    async def purge_finished(self, older_than_seconds: float, limit: int) -> int:
        return await self._call("purge_finished", _COUNT, f"{older_than_seconds:f} seconds", limit)

    async def read_backlog(self) -> Backlog:
        return await self._call("read_backlog", _BACKLOG)

    async def count_queued(self, limit: int) -> int:
        return await self._call("count_queued", _COUNT, limit)

    async def send_probe(self, worker: str) -> bool:
        return await self._call("send_probe", _BOOLEAN, worker)

    async def find_invocation(self, id: UUID, owner: str, include: Sequence[Part] = ()) -> Invocation | None:
        return await self._call("find_invocation", _INVOCATION, id, owner, _array(include))

    async def read_invocation(self, key: int, include: Sequence[Part] = ()) -> Invocation | None:
        return await self._call("read_invocation", _INVOCATION, key, _array(include))

    async def list_invocations(
        self,
        owner: str,
        selection: Selection,
        include: Sequence[Part],
        from_key: int | None,
        limit: int,
        max_bytes: int,
    ) -> Page:
        filters = (owner, selection.session_id, selection.status, _json(selection.tags))
        return await self._call("list_invocations", _PAGE, *filters, _array(include), from_key, limit, max_bytes)

    async def read_events(self, key: int, after: int, max_bytes: int) -> list[Event]:
        return await self._call("read_events", _EVENTS, key, after, max_bytes)

    async def read_progress(self, known: Sequence[Progress]) -> list[Progress]:
        return await self._call("read_progress", _PROGRESS, _json(known))

    async def read_step(self, key: int, name: str) -> Json | None:
        return await self._call("read_step", _TEXT, key, name)

    async def supports_format(self, format: int) -> bool:
        return await self._call("supports_format", _BOOLEAN, format)

    async def _call(self, function: str, reply: msgspec.json.Decoder[T], *arguments: Any) -> T:
        texts = [item if item is None or type(item) is bytes else str(item).encode() for item in arguments]
        statement = _statement(self._schema, function, len(texts), self._largest_reply)
        text = await self._channel.fetch(statement, texts)
        if self._largest_reply and text[:1].isdigit():
            raise Oversized(int(text))
        return reply.decode(text)


@cache
def _statement(schema: str, function: str, arity: int, largest_reply: int | None) -> bytes:
    placeholders = sql.SQL(", ".join(f"${number + 1}" for number in range(arity)))
    call = sql.SQL("select to_json({}({}))").format(sql.Identifier(schema, function), placeholders)
    return (_OR_ITS_SIZE.format(largest_reply, call) if largest_reply else call).as_bytes(None)


def _array(items: Sequence[int] | Sequence[Part]) -> str:
    return "{" + ",".join(map(str, items)) + "}"
