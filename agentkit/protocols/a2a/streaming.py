"""Sends a task, and then its latest turn as updates."""

import asyncio

from a2a.types import (
    Artifact,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)

from agentkit.api.binding import process_of
from agentkit.api.sse import KEEP_ALIVE_SECONDS, EventStream
from agentkit.protocols.a2a.progress import CANCEL_TAG, Progress, Turn
from agentkit.protocols.a2a.reading import Reader
from agentkit.protocols.a2a.rpc import Call
from agentkit.protocols.a2a.showing import artifact_of, data_artifact_of, status_of, task_of
from agentkit.store.records import Invocation

_SECONDS_BETWEEN_LOOKS = 1


class TaskStream(EventStream):
    """`task` has what `turn` has heard so far. A stream that is cut short ends with an error, never just so."""

    def __init__(self, call: Call, reader: Reader, task: Task, turn: Turn) -> None:
        subscription = reader.invocations.follow(turn.invocation, after=turn.cursor)
        super().__init__(reader.invocations, subscription, opening=call.frame(StreamResponse(task=task)))
        turn.answer.take_chunk()
        self._call, self._reader, self._turn = call, reader, turn
        self._task_id, self._context_id, self._state = task.id, task.context_id, task.status.state

    async def _read(self) -> tuple[bytes, bool]:
        if (events := await self._subscription.read()) is None:
            return self._call.error_frame(self._reader.invocations.why_cut_short()), True
        self._turn.hear(events)
        frames = b""
        if self._state == TaskState.TASK_STATE_SUBMITTED and any(event.type == "run.started" for event in events):
            frames += self._status(TaskStatus(state=TaskState.TASK_STATE_WORKING))
        frames += self._artifacts()
        if not self._turn.answer.ending:
            return frames, False
        try:
            progress = await self._reader.find(self._task_id, until=self._turn.invocation.key)
        except Exception as error:  # the response has begun, so only a frame can tell of it
            return frames + self._call.error_frame(error), True
        return frames + self._status(status_of(progress)), True

    def _artifacts(self) -> bytes:
        answer, frames = self._turn.answer, b""
        if chunk := answer.take_chunk():
            frames += self._artifact(artifact_of(self._turn, "".join(chunk.pieces)), chunk.appends)
        if answer.data is not None:
            frames += self._artifact(data_artifact_of(self._turn), appends=False)
        return frames

    def _artifact(self, artifact: Artifact, appends: bool) -> bytes:
        update = TaskArtifactUpdateEvent(
            task_id=self._task_id,
            context_id=self._context_id,
            artifact=artifact,
            append=appends,
            last_chunk=self._turn.answer.ending is not None,
        )
        return self._call.frame(StreamResponse(artifact_update=update))

    def _status(self, status: TaskStatus) -> bytes:
        self._state = status.state
        update = TaskStatusUpdateEvent(task_id=self._task_id, context_id=self._context_id, status=status)
        return self._call.frame(StreamResponse(status_update=update))


class WaitingTaskStream(TaskStream):
    """Stays open until somebody answers or ends a task that waits, and then follows the turn that this has added."""

    def __init__(self, call: Call, reader: Reader, progress: Progress) -> None:
        super().__init__(call, reader, task_of(progress), progress.turns[-1])
        self._first, self._asked_at = progress.first, progress.last.key
        self._newest: list[Invocation] | None = None
        self._watched = self._subscription  # the one that is closed when the client leaves

    async def _read(self) -> tuple[bytes, bool]:
        if self._subscription is not self._watched and not self._watched.closed:
            return await super()._read()
        try:
            for _ in range(KEEP_ALIVE_SECONDS // _SECONDS_BETWEEN_LOOKS):
                if self._watched.closed or process_of(self._call.request).draining:
                    raise self._reader.invocations.why_cut_short()
                if frames := await self._look():
                    return frames, self._subscription is self._watched
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        except Exception as error:
            return self._call.error_frame(error), True
        return b"", False

    async def _look(self) -> bytes:
        """It polls, since the turn that records a cancellation never joins the session's stream."""
        seen, self._newest = self._newest, await self._reader.newest_beside(self._first)
        if seen == self._newest:
            return b""
        progress = await self._reader.find(self._task_id)
        added = [turn.invocation for turn in progress.turns if turn.invocation.key > self._asked_at]
        if not added or CANCEL_TAG in added[0].metadata:
            return b"" if progress.is_waiting else self._status(status_of(progress))
        self._turn, self._subscription = Turn(added[0]), self._reader.invocations.follow(added[0], after=0)
        return self._status(TaskStatus(state=TaskState.TASK_STATE_WORKING))

    def _unsubscribe(self) -> None:
        super()._unsubscribe()
        self._reader.invocations.unsubscribe(self._watched)
