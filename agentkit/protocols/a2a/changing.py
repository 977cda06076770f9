"""Starts, answers and cancels tasks.

Whatever follows a question is stored under an id that is derived from the task's last turn. So of two answers that
come at once, or of an answer and a cancellation, the database takes only one.
"""

import hashlib
import json
from datetime import datetime, timezone
from typing import Any
from uuid import UUID

from a2a.types import TaskState
from a2a.utils import errors

from agentkit.errors import AgentError
from agentkit.protocols.a2a.inputs import Sent
from agentkit.protocols.a2a.progress import CANCEL_TAG, MESSAGE_TAG, TASK_TAG, Progress
from agentkit.protocols.a2a.reading import PROTOCOL, Reader
from agentkit.protocols.turns import PROTOCOL_TAG, Turns, invocation_id
from agentkit.service.options import Options

_PARTS_TAG = "a2a.parts"  # their digest
_NEVER = datetime(8999, 1, 1, tzinfo=timezone.utc)


async def send(reader: Reader, sent: Sent) -> str:
    """Returns the task's id."""
    message, agent = sent.request.message, reader.agent or ""
    if message.task_id:
        return await _answer(reader, await reader.find(message.task_id), sent)
    context_id = message.context_id or str(invocation_id(PROTOCOL, "context", agent, message.message_id))
    id = invocation_id(PROTOCOL, "task", agent, context_id, message.message_id)
    if not await _start(reader, id, context_id, sent.as_message(), {MESSAGE_TAG: message.message_id}):
        raise _id_reused()
    return str(id)


async def cancel(reader: Reader, task_id: str) -> Progress:
    """It goes on until the task has ended, since a turn may ask, or be answered, just as it is cancelled."""
    progress, recorded = await reader.find(task_id), None
    while progress.is_running or progress.is_waiting:
        before = progress
        if progress.is_running:
            await reader.invocations.cancel(progress.last, ())
        else:
            recorded = await _record_cancellation(reader, progress)
        progress = await reader.find(task_id)
        if before.is_waiting and progress.is_waiting and progress.last.key == before.last.key:
            raise errors.TaskNotCancelableError("An invocation that is no part of the task has its next turn's id.")
    if recorded and recorded != progress.last.key:  # an answer by another protocol came first, and ended the task
        await reader.invocations.cancel(await reader.invocations.read(recorded), ())
    if progress.state != TaskState.TASK_STATE_CANCELED:
        raise errors.TaskNotCancelableError("The task has ended already.")
    await reader.withdraw_questions(progress)  # a turn that was stopped may have asked some, or left some unanswered
    return progress


async def _answer(reader: Reader, progress: Progress, sent: Sent) -> str:
    message = sent.request.message
    if message.context_id not in ("", progress.context_id):
        raise errors.InvalidParamsError("contextId is not that of the task. It may be left out.")
    digest = hashlib.sha256(json.dumps(sent.params["message"]["parts"], sort_keys=True).encode()).hexdigest()
    for turn in progress.turns[1:]:
        if turn.invocation.metadata.get(MESSAGE_TAG) == message.message_id:
            if turn.invocation.metadata.get(_PARTS_TAG) != digest:
                raise _id_reused()
            return progress.id
    if not progress.is_waiting:
        state = "is at work, and has asked nothing" if progress.is_running else "has ended"
        raise errors.UnsupportedOperationError(f"The task {state}. To start another, send its contextId and no taskId.")
    id, tags = _next_id(progress), {TASK_TAG: progress.id, MESSAGE_TAG: message.message_id, _PARTS_TAG: digest}
    is_stored = await _start(reader, id, progress.first.session_id, sent.as_answer(progress.questions), tags)
    if not is_stored or (await reader.invocations.find(id)).metadata.get(MESSAGE_TAG) != message.message_id:
        raise errors.UnsupportedOperationError("The task was answered or cancelled first. Get it again.")
    return progress.id


async def _start(reader: Reader, id: UUID, session_id: str | None, input: Any, tags: dict[str, str]) -> bool:
    """Returns false if the id is that of another input."""
    turns = Turns(PROTOCOL, reader.invocations, reader.conversations, session_id, reader.agent)
    try:
        reader.invocations.unsubscribe(await turns.start(id, input, tags))
    except AgentError as error:
        if error.code != "ID_CONFLICT":
            raise
        return False
    return True


async def _record_cancellation(reader: Reader, progress: Progress) -> int | None:
    """Nothing runs that could be cancelled. So this stores a turn that is never due, which the reader then cancels.

    Returns its key, or None if an answer has taken its id first.
    """
    invocations, tags = reader.invocations, {PROTOCOL_TAG: PROTOCOL, TASK_TAG: progress.id, CANCEL_TAG: "true"}
    fields = {"session_id": progress.first.session_id, "agent": reader.agent, "metadata": tags, "run_at": _NEVER}
    request = Options.model_validate(fields).request(_next_id(progress), invocations.owner, "{}", invocations.settings)
    try:
        return (await invocations.accept(request)).key
    except AgentError as error:
        if error.code != "ID_CONFLICT":
            raise
        return None


def _next_id(progress: Progress) -> UUID:
    """Turns that came by another protocol do not count, since two requests may differ in having seen one."""
    own = [turn.invocation.id for turn in progress.turns if TASK_TAG in turn.invocation.metadata]
    return invocation_id(PROTOCOL, "after", str(progress.first.key), own[-1] if own else progress.id)


def _id_reused() -> errors.A2AError:
    return errors.InvalidParamsError("That messageId was already used for another message.")
