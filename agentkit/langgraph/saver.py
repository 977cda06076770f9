"""LangGraph's checkpointer interface, on an archive in memory."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterator, Sequence
from itertools import islice
from typing import Any, Protocol, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.types import ERROR, RESUME, TASKS
from langgraph.constants import START
from langgraph.types import StateSnapshot

from agentkit.langgraph.archive import Archive, Place, Saved, TaskWrites
from agentkit.langgraph.packing import Members, Value

T = TypeVar("T")

TURN = "agentkit_turn"
"""In a checkpoint's metadata: the turn that wrote it."""

_OWN = Place("", "")


class Keeper(Protocol):
    """Stores an archive's changes."""

    @property
    def archive(self) -> Archive: ...

    @property
    def is_suspending(self) -> bool: ...

    def save_soon(self) -> None: ...

    async def commit(self) -> None: ...

    def redact(self, text: str) -> str: ...


class Saver(BaseCheckpointSaver[str]):
    """For one turn. LangGraph may copy it, so all that changes is in the keeper.

    `triggers` are the channels that start the nodes of the thread's own graph.
    """

    def __init__(self, keeper: Keeper, turn: str, thread_id: str, triggers: Collection[str] = ()) -> None:
        super().__init__()
        self.turn = turn
        self.thread_id = thread_id
        self.before_step: Callable[[Checkpoint], Awaitable[None]] | None = None
        """Is given each checkpoint of the thread's own graph that has been committed. The next step waits for it."""
        self.before_commit: Callable[[], None] | None = None
        """Is called ahead of each commit that a step waits for, in subgraphs too."""
        self._keeper = keeper
        self._triggers = triggers
        self._loop = asyncio.get_running_loop()

    def erase(self, turn: str) -> None:
        """Deletes the checkpoints of the thread's latest turn, which leaves it as it was before that one."""
        self._keeper.archive.remove(lambda saved: saved.turn == turn)

    def ended_state(self) -> StateSnapshot | None:
        """The messages of a thread whose last run has ended, at a fraction of LangGraph's cost. Not to be changed."""
        archive = self._keeper.archive
        saved = archive.latest(_OWN)
        if not (saved and saved.is_end) or archive.writes_of(_OWN, saved.id):
            return None
        if not isinstance(messages := saved.channels.get("messages"), Members):
            return None
        values, metadata = {"messages": archive.values.peek(messages, self.serde)}, {TURN: saved.turn}
        config = self._config_of(_OWN, saved.id)
        return StateSnapshot(values, (), config, cast(CheckpointMetadata, metadata), None, None, (), ())

    def has_checkpoint_at(self, namespace: str) -> bool:
        return self._keeper.archive.latest(Place("", namespace)) is not None

    def messages_at(self, namespace: str) -> list[Any]:
        """Those of a graph's latest checkpoint, if it has them as a list. Not to be changed."""
        saved = self._keeper.archive.latest(Place("", namespace))
        messages = saved.channels.get("messages") if saved else None
        return self._keeper.archive.values.peek(messages, self.serde) if isinstance(messages, Members) else []

    def histories(self) -> Iterator[list[Any]]:
        """The messages of the thread's graph and of each subgraph that has not returned."""
        places = dict.fromkeys(saved.place for saved in self._keeper.archive.checkpoints())
        return (self.messages_at(place.namespace) for place in places if not place.thread)

    def versions_of(self, channels: Collection[str]) -> dict[str, str]:
        """For those of the channels that have a value. A write changes it."""
        saved = self._keeper.archive.latest(_OWN)
        return {name: str(saved.versions.get(name)) for name in channels if name in saved.channels} if saved else {}

    def get_next_version(self, current: str | None, channel: None) -> str:
        """They are compared as text, also with those of format 1, which have this width and then a fraction."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:032}"

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        archive, place, id = self._keeper.archive, self._place_of(config), get_checkpoint_id(config)
        saved = archive.find(place, id) if id else archive.latest(place)
        return self._unpack(saved) if saved else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        given = config["configurable"] if config else {}
        wanted = {name: given.get(name) for name in ("thread_id", "checkpoint_ns", "checkpoint_id")}
        end = get_checkpoint_id(before) if before else None

        def matches(found: CheckpointTuple) -> bool:
            is_there = all(value in (None, found.config["configurable"][name]) for name, value in wanted.items())
            return is_there and all(found.metadata.get(name) == value for name, value in (filter or {}).items())

        earlier = (self._unpack(saved) for saved in self._keeper.archive.checkpoints() if not end or saved.id < end)
        for found in list(islice(builtins.filter(matches, earlier), limit)):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Nothing of `config` goes into the metadata, because that is where graphs are given secrets."""
        archive, place, parent_id = self._keeper.archive, self._place_of(config), get_checkpoint_id(config)
        parent, versions = archive.find(place, parent_id), checkpoint["channel_versions"]
        channels = {
            name: packed
            for name, packed in (parent.channels.items() if parent else ())
            if parent and name not in new_versions and parent.versions.get(name) == versions.get(name)
        }
        for name, value in checkpoint["channel_values"].items():
            if name not in channels:
                channels[name] = archive.values.pack(value, self.serde)
        rest = {name: value for name, value in checkpoint.items() if name not in ("channel_values", "channel_versions")}
        saved = Saved(
            place=place,
            id=checkpoint["id"],
            parent=parent_id,
            turn=self.turn,
            outer=dict(metadata.get("parents") or {}),
            deltas=list({*(parent.deltas if parent else ()), *metadata.get("counters_since_delta_snapshot", ())}),
            versions=dict(versions),
            channels=channels,
            rest=Value(*self.serde.dumps_typed(rest)),
            metadata=Value(*self.serde.dumps_typed(metadata)),
            is_end=place == _OWN and metadata.get("source") == "loop" and self._starts_nothing(checkpoint),
        )
        archive.add(saved)
        # No node runs after an end. None has run before the other two, which a recovery makes anew from the input.
        if saved.is_end or metadata.get("source") == "input" or (parent and START in parent.channels):
            self._keeper.save_soon()
        else:
            if self.before_commit:
                self.before_commit()
            await self._keeper.commit()
            if self.before_step and place == _OWN:
                await self.before_step(checkpoint)
        return self._config_of(place, saved.id)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if self._keeper.is_suspending:  # whatever a task makes of being cancelled, it runs again on the wake
            return
        if has_failed := any(channel == ERROR for channel, _ in writes):
            # A failed task runs again when another is resumed. If it kept its answer, one approval would serve twice.
            kept = [(channel, value) for channel, value in writes if channel != RESUME]
            writes = [(channel, self._redacted(value) if channel == ERROR else value) for channel, value in kept]
        archive, place, checkpoint = self._keeper.archive, self._place_of(config), get_checkpoint_id(config) or ""
        known = archive.writes_of(place, checkpoint).get(task_id)
        packed = dict(known.writes) if known else {}
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            if index < 0 or index not in packed:  # an error or an interrupt is replaced, and a result is not
                packed[index] = channel, archive.values.pack(value, self.serde)
        archive.add(TaskWrites(place, checkpoint, task_id, task_path, packed))
        if has_failed:  # LangGraph waits for this before it runs the node's error handler
            await self._keeper.commit()
        else:  # most often the step's checkpoint follows at once, and makes these needless
            self._keeper.save_soon()

    async def adelete_thread(self, thread_id: str) -> None:
        thread = self._place_of({"configurable": {"thread_id": thread_id}}).thread
        self._keeper.archive.remove(lambda saved: saved.place.thread == thread)
        await self._keeper.commit()

    # A sync node runs its subgraphs in a thread, which calls these.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._from_thread(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        async def collect() -> Iterator[CheckpointTuple]:
            return iter([each async for each in self.alist(config, **options)])

        return self._from_thread(collect())

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._from_thread(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._from_thread(self.aput_writes(config, writes, task_id, task_path))

    def _from_thread(self, call: Coroutine[Any, Any, T]) -> T:
        try:
            would_block = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            would_block = False
        if would_block:
            call.close()
            raise asyncio.InvalidStateError("an async node must call its subgraph with ainvoke, not invoke")
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def _starts_nothing(self, checkpoint: Checkpoint) -> bool:
        updated, has_sends = checkpoint.get("updated_channels"), checkpoint["channel_values"].get(TASKS)
        return bool(updated and self._triggers and not has_sends and set(updated).isdisjoint(self._triggers))

    def _unpack(self, saved: Saved) -> CheckpointTuple:
        archive, serde = self._keeper.archive, self.serde
        checkpoint = {
            **archive.values.unpack(saved.rest, serde),
            "channel_versions": dict(saved.versions),
            "channel_values": {name: archive.values.unpack(packed, serde) for name, packed in saved.channels.items()},
        }
        tasks = sorted(archive.writes_of(saved.place, saved.id).values(), key=lambda each: (each.path, each.task))
        return CheckpointTuple(
            config=self._config_of(saved.place, saved.id),
            checkpoint=cast(Checkpoint, checkpoint),
            metadata=cast(CheckpointMetadata, {**archive.values.unpack(saved.metadata, serde), TURN: saved.turn}),
            parent_config=self._config_of(saved.place, saved.parent) if saved.parent else None,
            pending_writes=[
                (each.task, channel, archive.values.unpack(packed, serde))
                for each in tasks
                for _, (channel, packed) in sorted(each.writes.items())
            ],
        )

    def _place_of(self, config: RunnableConfig) -> Place:
        thread = str(config["configurable"]["thread_id"])
        return Place("" if thread == self.thread_id else thread, config["configurable"].get("checkpoint_ns") or "")

    def _config_of(self, place: Place, id: str) -> RunnableConfig:
        thread = place.thread or self.thread_id
        return {"configurable": {"thread_id": thread, "checkpoint_ns": place.namespace, "checkpoint_id": id}}

    def _redacted(self, error: object) -> object:
        """The serializer, too, stores an exception as its `repr`."""
        return self._keeper.redact(repr(error)) if isinstance(error, BaseException) else error
