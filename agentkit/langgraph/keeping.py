"""Reads a turn's archive from Postgres, and stores its changes through the attempt's outbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from agentkit.chat.adapting import sharing_commits
from agentkit.chat.scratch import FIRST_NUMBER
from agentkit.context import InvocationContext
from agentkit.errors import AttemptEnded
from agentkit.langgraph.archive import Archive
from agentkit.langgraph.format_1 import convert
from agentkit.langgraph.recent import Known, Recent
from agentkit.memory.conversation import Conversation, turn_of
from agentkit.store.memory import Change, GraphChange

_SECONDS_UNTIL_SAVED = 0.02

_recent = Recent()


class TurnKeeper:
    """A session's archive is kept with it. That of a turn without one is kept with the invocation, until its purge."""

    def __init__(
        self, context: InvocationContext, conversation: Conversation | None, archive: Archive, converts: bool = False
    ) -> None:
        self.conversation = conversation
        self._can_undo = conversation is not None
        self._attempt = context._attempt
        self._archive: Archive | None = archive
        self._converts = converts
        self._timer: asyncio.TimerHandle | None = None

    @property
    def archive(self) -> Archive:
        if self._archive is None:
            raise AttemptEnded("its turn has ended")
        return self._archive

    @property
    def is_suspending(self) -> bool:
        return self._attempt.suspension is not None

    def save(self) -> None:
        """The archive's changes and the conversation's are stored together, or not at all."""
        self._stop_timer()
        graph = self._graph_change() if self.archive.has_changed else None
        if self.conversation:
            self.conversation.save(graph)
        elif graph:
            self._attempt.outbox.add_change(Change("save_scratch", graph=graph))

    def save_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_SECONDS_UNTIL_SAVED, self._save_if_possible)

    def save_if_due(self) -> None:
        """Does now what `save_soon` has put off."""
        if self._timer:
            self.save()

    async def commit(self) -> None:
        self.save()
        await self._attempt.outbox.flush()

    def forget_undo(self) -> None:
        """The turn has succeeded, so the checkpoint from before it is needless."""
        self._can_undo, self.archive.has_changed = False, True

    def redact(self, text: str) -> str:
        return self._attempt.credential.redact(text) if self._attempt.credential else text

    def close(self) -> None:
        self._save_if_possible()
        self._archive = None

    def _graph_change(self) -> GraphChange | None:
        self.archive.prune(can_undo=self._can_undo)
        added, dropped = self.archive.take_difference()
        converts, self._converts = self._converts, False
        return GraphChange(added, dropped, converts) if added or dropped else None

    def _save_if_possible(self) -> None:
        with suppress(AttemptEnded):
            self.save()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


@asynccontextmanager
async def keeping(context: InvocationContext) -> AsyncIterator[TurnKeeper]:
    """What a turn has done is stored even if it fails."""
    session = context.owner, context.session_id or ""
    keeper = await (_open_session(context, *session) if context.session_id else _open_scratch(context))
    archive = keeper.archive
    async with sharing_commits(context):
        context._attempt.before_memory = keeper.save_if_due  # so that a node finds its turn in the transcript
        try:
            yield keeper
        finally:
            context._attempt.before_memory = None
            keeper.close()
    if keeper.conversation and (version := keeper.conversation.graph_version):
        archive.values.take_back()
        _recent.put(session, Known(archive, version))


async def _open_session(context: InvocationContext, owner: str, session_id: str) -> TurnKeeper:
    known = _recent.take((owner, session_id))
    conversation = await Conversation.open(context, session_id, "graph", known_version=known.version if known else None)
    opened = conversation.opened
    if known and known.version == opened.graph_version:
        return TurnKeeper(context, conversation, known.archive)
    if opened.format_1:
        return TurnKeeper(context, conversation, convert(opened.format_1), converts=True)
    return TurnKeeper(context, conversation, Archive(opened.rows or ()))


async def _open_scratch(context: InvocationContext) -> TurnKeeper:
    outbox = context._attempt.outbox
    if not (context._attempt.claim.has_history or outbox.has_changes):
        return TurnKeeper(context, None, Archive())
    await outbox.flush_changes()
    if rows := [row for row in await context._attempt.read_scratch() if row[0] < FIRST_NUMBER]:
        return TurnKeeper(context, None, Archive(rows))
    old = await context._attempt.read_memory(lambda memory: memory.read_format_1_thread(f"turn:{turn_of(context)}"))
    return TurnKeeper(context, None, convert(old or ()))
