"""A client's message as a chat turn's input."""

import json
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from mimetypes import guess_type
from typing import Any

from a2a.types import Part, Role, SendMessageRequest
from a2a.utils import errors

from agentkit.chat.approvals import Approval
from agentkit.errors import AgentError
from agentkit.protocols.answers import is_approval, resume_of

INPUT_MODES = ("text/plain", "text/*", "application/json", "application/pdf", "image/*", "audio/wav", "audio/mpeg")
OUTPUT_MODE = "text/plain"
HOW_TO_ANSWER = 'Answer with a data part {"interrupt_id": ID, "value": VALUE} for each question.'
HOW_TO_APPROVE = 'For an approval, VALUE is true, false or {"approve", "reason", "arguments"}.'

_LONGEST_MESSAGE_ID = 512
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


@dataclass
class Sent:
    """A request to send a message. Data is read from `params`, since protobuf makes a float of every number."""

    request: SendMessageRequest
    params: dict[str, Any]

    def check(self) -> None:
        message, configuration = self.request.message, self.request.configuration
        if configuration.HasField("task_push_notification_config"):
            raise no_push_notifications()
        modes = {_media_type(mode) for mode in configuration.accepted_output_modes}
        if modes and not modes & {OUTPUT_MODE, "application/json", "text/markdown", "text", "text/*", "*/*"}:
            raise errors.ContentTypeNotSupportedError(
                f"acceptedOutputModes must have {OUTPUT_MODE} or application/json."
            )
        if message.role != Role.ROLE_USER:
            raise errors.InvalidParamsError("message.role must be ROLE_USER.")
        if len(message.message_id) > _LONGEST_MESSAGE_ID or "\0" in message.message_id:
            raise errors.InvalidParamsError(f"messageId may have {_LONGEST_MESSAGE_ID} characters, and no NUL.")
        if not all(part.WhichOneof("content") for part in message.parts):
            raise errors.InvalidParamsError("Each part must have text, raw, url or data.")

    def as_message(self) -> dict[str, Any]:
        if any(map(_is_answer, self._data())):
            raise errors.InvalidParamsError("A message that answers a question must have the taskId of its task.")
        parts = [_content(*each) for each in zip(self.request.message.parts, self._data(), strict=True)]
        is_text = all(part["type"] == "text" for part in parts)
        content = "\n".join(part["text"] for part in parts) if is_text else parts
        return {"messages": [{"role": "user", "content": content}], **self._custom_inputs()}

    def as_answer(self, questions: Mapping[str, object]) -> dict[str, Any]:
        """An approval is answered only by its id, so that neither words nor a late click can approve another call."""
        data = self._data()
        answers = data if any(map(_is_answer, data)) else [self._plain_answer(questions)]
        for answer in answers:
            if not (_is_answer(answer) and answer.keys() == {"interrupt_id", "value"}):
                raise errors.InvalidParamsError(f"{HOW_TO_ANSWER} Send no other part or key with them.")
            if not isinstance(id := answer["interrupt_id"], str) or id not in questions:
                raise errors.InvalidParamsError(f"The task has no open question {id!r:.80}. Get the task again.")
            if is_approval(questions[id]):
                _require_approval(answer["value"])
        return {"resume": resume_of(answers), **self._custom_inputs()}

    def _plain_answer(self, questions: Mapping[str, object]) -> dict[str, Any]:
        id, *others = questions
        if others or any(map(is_approval, questions.values())):
            raise errors.InvalidParamsError(f"{HOW_TO_ANSWER} {HOW_TO_APPROVE}")
        parts = self.request.message.parts
        if all(part.HasField("text") for part in parts):
            return {"interrupt_id": id, "value": "\n".join(part.text for part in parts).strip()}
        if len(parts) == 1 and parts[0].HasField("data"):
            return {"interrupt_id": id, "value": self._data()[0]}
        raise errors.ContentTypeNotSupportedError("An answer must be text, or one data part.")

    def _data(self) -> list[Any]:
        return [part.get("data") for part in self.params["message"]["parts"]]

    def _custom_inputs(self) -> dict[str, Any]:
        given = {**(self.params.get("metadata") or {}), **(self.params["message"].get("metadata") or {})}
        if references := self.request.message.reference_task_ids:
            given["referenceTaskIds"] = list(references)
        return {"custom_inputs": given} if given else {}


def no_push_notifications() -> errors.A2AError:
    return errors.PushNotificationNotSupportedError("There are no push notifications. Subscribe to the task, or poll.")


def _is_answer(data: Any) -> bool:
    return isinstance(data, dict) and "interrupt_id" in data


def _require_approval(value: Any) -> None:
    """A hand-written agent might take any value that is not empty for a yes."""
    try:
        Approval.read(value)
    except AgentError as error:
        raise errors.InvalidParamsError(error.message) from None


def _content(part: Part, data: Any) -> dict[str, Any]:
    kind = _media_type(part.media_type)
    match part.WhichOneof("content"):
        case "text":
            return {"type": "text", "text": part.text}
        case "data":
            return {"type": "text", "text": json.dumps(data, ensure_ascii=False)}
        case "raw":
            return _file(part, kind or _media_type(guess_type(part.filename)[0] or ""))
    if (kind or guess_type(part.url.partition("?")[0])[0] or "").startswith("image/"):
        return {"type": "image_url", "image_url": {"url": part.url}}
    raise errors.ContentTypeNotSupportedError("Only an image may be given by its url. Send any other file as raw.")


def _file(part: Part, kind: str) -> dict[str, Any]:
    if kind.startswith("text/") or kind == "application/json":  # models take these as text, and refuse them as files
        try:
            text = part.raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise errors.ContentTypeNotSupportedError("A text file must be in UTF-8.") from None
        return {"type": "text", "text": f"{part.filename}:\n{text}" if part.filename else text}
    encoded = b64encode(part.raw).decode()
    if kind.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{encoded}"}}
    if kind in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": encoded, "format": _AUDIO_FORMATS[kind]}}
    if kind == "application/pdf":
        file = {"file_data": f"data:{kind};base64,{encoded}", "filename": part.filename or "file.pdf"}
        return {"type": "file", "file": file}
    raise errors.ContentTypeNotSupportedError(f"A file's mediaType must be one of {', '.join(INPUT_MODES)}.")


def _media_type(given: str) -> str:
    return given.partition(";")[0].strip().lower()
