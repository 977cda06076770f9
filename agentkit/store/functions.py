"""One thin method for each SQL function. What each guarantees is written above it, in `sql/`."""

from collections.abc import Sequence
from typing import Literal
from uuid import UUID

import msgspec

from agentkit.store.calling import array
from agentkit.store.journals import LetterProgress, Signal, SteeringOffer, StoredJournal, Update, UpdatesReply
from agentkit.store.records import (
    AcceptReply,
    Append,
    Backlog,
    Claim,
    Ending,
    Event,
    Fence,
    FinishReply,
    GraphRow,
    Invocation,
    Json,
    NumberedChange,
    Offer,
    Page,
    Progress,
    Request,
    Selection,
    Step,
    WriteReply,
)
from agentkit.store.schedules import MAX_PER_OWNER, Definition, Firings, Schedule, Survey, Tick
from agentkit.store.sessions import SessionFunctions
from agentkit.store.workers import ActiveAttempt, Renewal, WorkerState

Chore = Literal["fail_overdue", "free_stopped", "fail_crashing", "admit_submitted", "apply_cancel_requests"]
Part = Literal["input", "output", "attempts", "tracebacks"]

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
_NUMBERS = msgspec.json.Decoder(list[int])
_PROGRESS = msgspec.json.Decoder(list[Progress])
_RENEWAL = msgspec.json.Decoder(Renewal)
_ROWS = msgspec.json.Decoder(list[GraphRow])
_WRITE_REPLY = msgspec.json.Decoder(WriteReply)
_TEXT: msgspec.json.Decoder[str | None] = msgspec.json.Decoder(str | None)
_TEXTS = msgspec.json.Decoder(list[str | None])
_JOURNAL = msgspec.json.Decoder(StoredJournal)
_OFFERS = msgspec.json.Decoder(list[SteeringOffer])
_SECONDS: msgspec.json.Decoder[float | None] = msgspec.json.Decoder(float | None)
_UPDATES_REPLY = msgspec.json.Decoder(UpdatesReply)
_FIRINGS = msgspec.json.Decoder(Firings)
_SCHEDULES = msgspec.json.Decoder(list[Schedule])
_SURVEY = msgspec.json.Decoder(Survey)
_WORD = msgspec.json.Decoder(str)
_WORDS = msgspec.json.Decoder(list[str])
_json = msgspec.json.encode


class Functions(SessionFunctions):
    """Those of the runtime schema."""

    async def accept_invocations(
        self, requests: Sequence[Request], offer: Offer, full: bool, idle: int, thorough: bool, owner_limit: int | None
    ) -> AcceptReply:
        return await self._call(
            "accept_invocations", _ACCEPT_REPLY, _json(requests), *offer, full, idle, thorough, owner_limit, True
        )

    async def claim_invocations(self, offer: Offer) -> list[Claim]:
        return await self._call("claim_invocations", _CLAIMS, *offer)

    async def attempts_claimed(self, offer: Offer) -> list[Claim]:
        return await self._call("attempts_claimed", _CLAIMS, offer.worker, offer.token)

    async def append_events(self, appends: Sequence[Append], worker: str) -> set[Fence]:
        return await self._call("append_events", _FENCES, _json(appends), worker)

    async def store_writes(
        self, appends: Sequence[Append], changes: Sequence[NumberedChange], worker: str
    ) -> WriteReply:
        return await self._call("store_writes", _WRITE_REPLY, _json(appends), _json(changes), worker)

    async def read_scratch(self, key: int) -> list[GraphRow]:
        return await self._call("read_scratch", _ROWS, key)

    async def save_steps(self, steps: Sequence[Step]) -> set[Fence]:
        return await self._call("save_steps", _FENCES, _json(steps))

    async def update_journals(self, updates: Sequence[Update], offer: Offer) -> UpdatesReply:
        return await self._call("update_journals", _UPDATES_REPLY, _json(updates), *offer)

    async def read_journal(self, key: int) -> StoredJournal:
        return await self._call("read_journal", _JOURNAL, key)

    async def read_letter(self, key: int, number: int) -> Json | None:
        return await self._call("read_letter", _TEXT, key, number)

    async def read_letter_progress(self, known: Sequence[LetterProgress]) -> list[int]:
        return await self._call("read_letter_progress", _NUMBERS, _json(known))

    async def read_offers(self, key: int) -> list[SteeringOffer]:
        return await self._call("read_offers", _OFFERS, key)

    async def accept_signals(self, signals: Sequence[Signal]) -> list[str]:
        return await self._call("accept_signals", _WORDS, _json(signals))

    async def wake_waiting(self, limit: int) -> float | None:
        return await self._call("wake_waiting", _SECONDS, limit)

    async def finish_attempts(self, endings: Sequence[Ending], offer: Offer, capped: int) -> FinishReply:
        return await self._call("finish_attempts", _FINISH_REPLY, _json(endings), *offer, capped)

    async def cancel_invocations(self, keys: Sequence[int]) -> int:
        return await self._call("cancel_invocations", _COUNT, array(keys))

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

    async def fail_unrecoverable(self, worker: str, limit: int) -> int:
        return await self._call("fail_unrecoverable", _COUNT, limit, worker)

    async def spent_pins(self, worker: str, pins: Sequence[int]) -> list[int]:
        return await self._call("spent_pins", _NUMBERS, worker, array(pins))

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
        return await self._call("find_invocation", _INVOCATION, id, owner, array(include))

    async def read_invocation(self, key: int, include: Sequence[Part] = ()) -> Invocation | None:
        return await self._call("read_invocation", _INVOCATION, key, array(include))

    async def list_invocations(
        self,
        owner: str | None,
        selection: Selection,
        include: Sequence[Part],
        from_key: int | None,
        limit: int,
        max_bytes: int,
    ) -> Page:
        filters = (owner, selection.session_id, selection.status, _json(selection.tags))
        page = (array(include), from_key, limit, max_bytes)
        more = (selection.parent_id, selection.waiting, selection.agent)
        return await self._call("list_invocations", _PAGE, *filters, *page, *more)

    async def read_events(self, key: int, after: int, max_bytes: int) -> list[Event]:
        return await self._call("read_events", _EVENTS, key, after, max_bytes)

    async def read_progress(self, known: Sequence[Progress]) -> list[Progress]:
        return await self._call("read_progress", _PROGRESS, _json(known))

    async def read_step_names(self, key: int) -> list[str]:
        return await self._call("read_step_names", _WORDS, key)

    async def read_steps(self, key: int, names: Sequence[str], max_bytes: int) -> list[Json | None]:
        return await self._call("read_steps", _TEXTS, key, _json(names), max_bytes)

    async def survey_schedules(self, worker: str, limit: int) -> Survey:
        return await self._call("survey_schedules", _SURVEY, worker, limit)

    async def fire_schedules(self, ticks: Sequence[Tick]) -> Firings:
        return await self._call("fire_schedules", _FIRINGS, _json(ticks))

    async def put_schedule(self, definition: Definition) -> str:
        return await self._call("put_schedule", _WORD, _json(definition), MAX_PER_OWNER)

    async def delete_schedule(self, owner: str, name: str) -> str:
        return await self._call("delete_schedule", _WORD, owner, name)

    async def read_schedules(self, owner: str, from_name: str, limit: int) -> list[Schedule]:
        return await self._call("read_schedules", _SCHEDULES, owner, from_name, limit)

    async def supports_format(self, format: int) -> bool:
        return await self._call("supports_format", _BOOLEAN, format)
