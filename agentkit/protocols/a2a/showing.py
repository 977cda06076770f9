"""A task's progress in A2A's types. Protobuf refuses lone surrogates, so all text goes through `well_encoded`."""

import json
from typing import Any

from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus
from google.protobuf.json_format import ParseDict

from agentkit.chat.adapting import well_encoded
from agentkit.chat.content import part_of
from agentkit.protocols.a2a.inputs import HOW_TO_ANSWER, HOW_TO_APPROVE, OUTPUT_MODE
from agentkit.protocols.a2a.progress import CANCEL_TAG, MESSAGE_TAG, Progress, Turn, answers_of
from agentkit.protocols.answers import is_approval
from agentkit.protocols.fold.content import as_text
from agentkit.store.records import Invocation

_OVERTAKEN = "Its question is no longer open. Send a new message, with its contextId and no taskId."
_DEEPEST = 24  # protobuf nests at most 100 messages, and needs three for each level of an object


def task_of(progress: Progress, history_length: int | None = None, *, with_artifacts: bool = True) -> Task:
    task = Task(id=progress.id, context_id=progress.context_id, status=status_of(progress))
    for turn in progress.turns if with_artifacts else ():
        if text := turn.answer.text:
            task.artifacts.append(artifact_of(turn, text))
        if turn.answer.data is not None:
            task.artifacts.append(data_artifact_of(turn))
    if history_length != 0:
        task.history.extend(_history(progress)[-(history_length or 0) :])
    return task


def artifact_of(turn: Turn, text: str) -> Artifact:
    part = Part(text=well_encoded(text), media_type=OUTPUT_MODE)
    return Artifact(artifact_id=turn.invocation.id, name="answer", parts=[part])


def data_artifact_of(turn: Turn) -> Artifact:
    return Artifact(artifact_id=f"{turn.invocation.id}-result", name="result", parts=[_data(turn.answer.data)])


def status_of(progress: Progress) -> TaskStatus:
    status, parts = TaskStatus(state=progress.state), []
    status.timestamp.FromDatetime(progress.updated_at)
    if error := progress.turns[-1].error:
        parts.append(Part(text=well_encoded(error["message"]), metadata={"code": well_encoded(error["code"])}))
    if progress.state == TaskState.TASK_STATE_INPUT_REQUIRED:
        parts += _asking(progress.questions)
    elif progress.is_overtaken:
        parts.append(Part(text=_OVERTAKEN))
    if parts:
        status.message.CopyFrom(_message(progress, f"{progress.last.id}-status", Role.ROLE_AGENT, parts))
    return status


def _asking(questions: dict[str, object]) -> list[Part]:
    """Words for a model or a person to read, and then a data part for each question."""
    lines = [f"Approve? {as_text(each)}" if is_approval(each) else as_text(each) for each in questions.values()]
    if any(map(is_approval, questions.values())):
        lines.append(f"{HOW_TO_ANSWER} {HOW_TO_APPROVE}")
    elif len(questions) > 1:
        lines.append(HOW_TO_ANSWER)
    data = [_data({"interrupt_id": id, "question": question}) for id, question in questions.items()]
    return [Part(text=well_encoded("\n".join(lines))), *data]


def _history(progress: Progress) -> list[Message]:
    """What the client has sent, and the questions that it has answered."""
    messages = []
    for turn in progress.turns:
        invocation = turn.invocation
        if CANCEL_TAG not in invocation.metadata:
            id = invocation.metadata.get(MESSAGE_TAG, invocation.id)
            messages.append(_message(progress, id, Role.ROLE_USER, _sent_parts(invocation)))
        if turn.answer.questions and turn is not progress.turns[-1]:
            parts = _asking(turn.answer.questions)
            messages.append(_message(progress, f"{invocation.id}-status", Role.ROLE_AGENT, parts))
    return messages


def _sent_parts(invocation: Invocation) -> list[Part]:
    match answers := answers_of(invocation):
        case [{"value": str(text)}]:
            return [Part(text=well_encoded(text))]
        case [_, *_]:
            return [_data(each) for each in answers]
    match input := json.loads(invocation.input or "null"):
        case {"messages": [*_, {"content": content}]} | [*_, {"content": content}]:
            return [_sent_part(each) for each in (content if content and isinstance(content, list) else [content])]
    return [Part(text=well_encoded(as_text(input)))]


def _sent_part(content: Any) -> Part:
    match well_encoded(part_of(content)):
        case {"text": str(text)}:
            return Part(text=text)
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}}:
            return Part(url=url)
        case {"input_audio": {"data": data, "format": format}}:
            return Part(url=f"data:audio/{format};base64,{data}")
    return Part(text=well_encoded(as_text(content)))


def _data(value: Any) -> Part:
    part: Part = ParseDict({"data": well_encoded(_fitted(value)), "mediaType": "application/json"}, Part())
    return part


def _fitted(value: Any, depth: int = _DEEPEST) -> Any:
    """What protobuf cannot hold, for its depth or as too large a number, is given as the text of its JSON."""
    match value:
        case dict() if depth:
            return {name: _fitted(each, depth - 1) for name, each in value.items()}
        case list() if depth:
            return [_fitted(each, depth - 1) for each in value]
        case dict() | list():
            return as_text(value)
    return as_text(value) if isinstance(value, int) and abs(value) > 2**53 else value


def _message(progress: Progress, id: str, role: Role, parts: list[Part]) -> Message:
    return Message(message_id=id, task_id=progress.id, context_id=progress.context_id, role=role, parts=parts)
