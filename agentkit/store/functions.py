"""One thin method for each SQL function. What each guarantees is written above it, in `sql/`."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, TypeVar
from uuid import UUID

import msgspec
from psycopg import sql

from agentkit.store.connections.database import Channel
from agentkit.store.records import (
    AcceptReply,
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
    Request,
    Selection,
    Step,
    WorkerState,
)

T = TypeVar("T")
Chore = Literal["fail_overdue", "free_stopped", "fail_unrecoverable", "admit_submitted", "apply_cancel_requests"]
Part = Literal["input", "output", "attempts"]

_ACCEPT_REPLY = msgspec.json.Decoder(AcceptReply)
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
_TEXT: msgspec.json.Decoder[str | None] = msgspec.json.Decoder(str | None)
_json = msgspec.json.encode


class Functions:
    """The functions of one schema, called over one channel."""

    def __init__(self, channel: Channel, schema: str) -> None:
        self._channel = channel
        self._schema = schema

    async def accept_invocations(self, requests: Sequence[Request], offer: Offer, full: bool) -> AcceptReply:
        return await self._call("accept_invocations", _ACCEPT_REPLY, _json(requests), *offer, full)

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

    async def record_heartbeat(self, state: WorkerState, running: Sequence[Fence], tokens: Sequence[int]) -> set[Fence]:
        return await self._call("record_heartbeat", _FENCES, _json(state), _json(running), _array(tokens))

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
        return reply.decode(await self._channel.fetch(_statement(self._schema, function, len(texts)), texts))


@cache
def _statement(schema: str, function: str, arity: int) -> bytes:
    placeholders = sql.SQL(", ".join(f"${number + 1}" for number in range(arity)))
    return sql.SQL("select to_json({}({}))").format(sql.Identifier(schema, function), placeholders).as_bytes(None)


def _array(items: Sequence[int] | Sequence[Part]) -> str:
    return "{" + ",".join(map(str, items)) + "}"
