"""What the frameworks' adapters keep about a session from one turn to the next."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentkit.context import InvocationContext
from agentkit.engine.running.attempt import Attempt
from agentkit.errors import AgentError
from agentkit.memory.sessions import encode_items, insert_items, lock_session
from agentkit.store import values
from agentkit.store.transactions import Cursor


def turn_of(context: InvocationContext) -> str:
    """Names an invocation's turn. It takes key and id: a purged id may be used again, and a new schema reuses keys."""
    return f"{context._attempt.claim.key}:{context.invocation_id}"


def stale_interrupt() -> AgentError:
    return AgentError("STALE_INTERRUPT", "That interrupt is not waiting for an answer in this session.", 409)


def session_required() -> AgentError:
    return AgentError("SESSION_REQUIRED", "The agent needs an answer, which takes a session. Send a session_id.")


@dataclass(frozen=True)
class Conversation:
    """A session as one turn sees it. Turns run one at a time, so `state` cannot change under it."""

    attempt: Attempt
    key: int
    turn: str
    state: Any
    """As it was when this attempt began."""

    @classmethod
    async def open(cls, context: InvocationContext, session_id: str) -> "Conversation":
        async def work(db: Cursor) -> Conversation:
            key = await lock_session(db, context.owner, session_id)
            [row] = await (await db.execute("select state from _sessions where key = %s", [key])).fetchall()
            return cls(context._attempt, key, turn_of(context), row["state"])

        return await context._attempt.use_memory(work, writes=True)

    def state_of(self, framework: str) -> dict[str, Any]:
        """What was stored as `{framework: ...}`. It is empty if another framework ran the latest turn."""
        return dict(self.state.get(framework, {})) if isinstance(self.state, dict) else {}

    async def record(self, items: Iterable[Any], state: Any = None) -> None:
        """Makes `items` this turn's part of the transcript, in place of what it had, and stores `state` with them."""
        await self._write(items, state, replaces=True)

    async def append(self, items: Iterable[Any], state: Any) -> None:
        """Adds `items` to this turn's part of the transcript, and stores `state` with them."""
        await self._write(items, state, replaces=False)

    async def ask(self, names: Sequence[str]) -> list[str]:
        """Makes `names` the session's open questions, and returns their interrupt ids. One still open keeps its id."""

        async def work(db: Cursor) -> list[str]:
            await db.execute(
                """delete from _interrupts where session = %s
                   and case when answered_by is null then name <> all(%s) else answered_by <> %s end""",
                [self.key, list(names), self.turn],
            )
            await db.execute("select name, id from _interrupts where session = %s and answered_by is null", [self.key])
            ids = {row["name"]: row["id"] for row in await db.fetchall()}
            for name in names:
                if name not in ids:
                    ids[name] = secrets.token_hex(12)
                    await db.execute("insert into _interrupts values (%s, %s, %s)", [self.key, ids[name], name])
            return [ids[name] for name in names]

        return await self.attempt.use_memory(work, writes=True)

    async def answer(self, interrupt_id: str) -> str:
        """Uses an interrupt up, and returns its name. Only a recovery of this same turn may do so again."""

        async def work(db: Cursor) -> str:
            await db.execute(
                """update _interrupts set answered_by = %(turn)s
                   where session = %(key)s and id = %(id)s and coalesce(answered_by, %(turn)s) = %(turn)s
                   returning name""",
                {"turn": self.turn, "key": self.key, "id": values.storable_text(interrupt_id)},
            )
            if (row := await db.fetchone()) is None:
                raise stale_interrupt()
            return str(row["name"])

        return await self.attempt.use_memory(work, writes=True)

    async def reopen(self) -> None:
        """Takes back this turn's answer, which has proved to be of no use."""

        async def work(db: Cursor) -> None:
            await db.execute(
                "update _interrupts set answered_by = null where session = %s and answered_by = %s",
                [self.key, self.turn],
            )

        await self.attempt.use_memory(work, writes=True)

    async def _write(self, items: Iterable[Any], state: Any, *, replaces: bool) -> None:
        texts, stored = encode_items(items, self.attempt), values.encode(state, "The run's state")

        async def work(db: Cursor) -> None:
            await db.execute("update _sessions set state = %s where key = %s", [stored, self.key])
            if not db.rowcount:  # the session was deleted meanwhile
                return
            if replaces:
                await db.execute("delete from _items where session = %s and turn = %s", [self.key, self.turn])
            await insert_items(db, self.key, texts, self.turn)

        await self.attempt.use_memory(work, writes=True)
