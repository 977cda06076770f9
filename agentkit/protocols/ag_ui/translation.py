"""An invocation's events as AG-UI's. They are plain dictionaries, since a model for each delta would be slow."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from ag_ui.core import PROTOCOL_VERSION

from agentkit.protocols.ag_ui.content import result_content
from agentkit.protocols.ag_ui.interrupts import interrupt_of
from agentkit.protocols.ag_ui.thread import Shown, Thread, message_id
from agentkit.protocols.fold import Call, Ending, Fold, Listener, Part, Question, Result, Text, Thought
from agentkit.protocols.fold.messages import is_chat_result
from agentkit.store.records import Event

_TOLD_BY_EVENTS = ("output", "status", "interrupts", "usage")
_LARGEST_COUNT = 2**53 - 1


@dataclass(frozen=True)
class Run:
    """As the client names it."""

    thread_id: str
    run_id: str
    parent_run_id: str | None

    def started(self, invocation_id: UUID | None) -> dict[str, Any]:
        metadata = invocation_id and {"invocationId": str(invocation_id)}
        fields = {"protocolVersion": PROTOCOL_VERSION, "parentRunId": self.parent_run_id, "metadata": metadata}
        return self._event("RUN_STARTED", fields)

    def finished(self, outcome: dict[str, Any], **fields: Any) -> dict[str, Any]:
        return self._event("RUN_FINISHED", {"outcome": outcome, **fields})

    def _event(self, type: str, fields: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in fields.items() if value is not None}  # clients refuse a null
        return {"type": type, "threadId": self.thread_id, "runId": self.run_id, **given}


def frames(events: Iterable[dict[str, Any]]) -> bytes:
    """The JSON is ASCII, so no text can forge a frame."""
    return "".join([f"data: {json.dumps(event)}\n\n" for event in events]).encode()


def run_error(code: str, message: str) -> dict[str, Any]:
    return {"type": "RUN_ERROR", "code": code, "message": message}


class Translation(Listener):
    """Is given the turn's events from the first on, after `opening`."""

    def __init__(self, run: Run, invocation_id: UUID, thread: Thread) -> None:
        self._run = run
        self._id = invocation_id
        self._thread = thread
        self._fold = Fold(self)
        self._due: list[dict[str, Any]] = []
        self._growing: Text | Thought | None = None
        self._pieces: list[str] = []
        """Deltas that come in one batch share an event."""
        self._homes: dict[Part, str] = {}
        """The id of the message that shows each part."""
        self._call_ids: dict[Call | Result, str] = {}
        self._previous: Part | None = None
        self._needs_correcting = False

    def opening(self) -> bytes:
        """A client that has reconnected is rid of what it has of the answer, since all of that is sent again."""
        self._due.append(self._run.started(self._id))
        self._restate([])
        return self._take()

    def render(self, events: list[Event]) -> bytes:
        self._fold.hear(events)
        if self._needs_correcting:
            self._correct()
        return self._take()

    def opened(self, part: Text | Thought) -> None:
        id = self._homes[part] = message_id(self._id, part.index)
        self._thread.held[id] = message = {"id": id, "role": _role(part), "content": ""}
        if isinstance(part, Thought):
            self._send("REASONING_START", messageId=id)
        self._send(f"{_kind(part)}_START", messageId=id, role=message["role"])

    def grew(self, part: Text | Thought, text: str) -> None:
        if part is not self._growing:
            self._flush()
            self._growing = part
        self._pieces.append(text)

    def closed(self, part: Text | Thought) -> None:
        id, self._previous = self._homes[part], part
        self._send(f"{_kind(part)}_END", messageId=id)
        if isinstance(part, Thought):
            self._send("REASONING_END", messageId=id)
        self._thread.held[id]["content"] = streamed = part.streamed
        self._needs_correcting |= _is_withdrawn(part) or part.text != streamed

    def added(self, part: Call | Result | Question) -> None:
        if isinstance(part, Call):
            self._add_call(part)
        elif isinstance(part, Result):
            self._add_result(part)
        self._previous = part

    def noticed(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "STATE_SNAPSHOT", "snapshot": state}:
                self._send("STATE_SNAPSHOT", snapshot=state)
            case _:
                self._send("CUSTOM", name=str(event.get("type", "event")), value=event)

    def ended(self, ending: Ending) -> None:
        self._restate(ending.parts)
        usage = {"usage": [_usage(ending.tokens)]} if ending.tokens else {}
        questions = [part for part in ending.parts if isinstance(part, Question)]
        if ending.error:
            last = run_error(str(ending.error["code"]), str(ending.error["message"]))
        elif ending.status == "cancelled":
            last = self._run.finished({"type": "cancelled"})
        else:
            interrupts = [interrupt_of(question, self._thread.find_call) for question in questions]
            outcome = {"type": "interrupt", "interrupts": interrupts} if interrupts else {"type": "success"}
            last = self._run.finished(outcome, result=_result(ending.result))
        self._due.append(last | usage)

    def _add_call(self, call: Call) -> None:
        """It joins the text and the calls that the agent has put in one message with it."""
        previous, home = self._previous, message_id(self._id, call.index)
        if isinstance(previous, Text | Call) and previous.message_id == call.message_id and not _is_withdrawn(previous):
            home = self._homes[previous]
        self._homes[call] = home
        id = self._call_ids[call] = self._thread.name_call(call.id)
        self._show(call, self._thread.held)
        self._send("TOOL_CALL_START", toolCallId=id, toolCallName=call.name, parentMessageId=home)
        self._send("TOOL_CALL_ARGS", toolCallId=id, delta=call.arguments)
        self._send("TOOL_CALL_END", toolCallId=id)

    def _add_result(self, result: Result) -> None:
        home = self._homes[result] = message_id(self._id, result.index)
        id = self._call_ids[result] = self._thread.find_call(result.call_id)
        self._needs_correcting |= self._thread.drop_stand_in(id)
        self._show(result, self._thread.held)
        self._send("TOOL_CALL_RESULT", messageId=home, toolCallId=id, content=self._thread.held[home]["content"])

    def _show(self, part: Text | Thought | Call | Result, messages: dict[str, Shown]) -> None:
        """Puts a part, as it now reads, into its message."""
        message = messages.setdefault(self._homes[part], {"id": self._homes[part], "role": _role(part)})
        if isinstance(part, Call):
            function = {"name": part.name, "arguments": part.arguments}
            call = {"id": self._call_ids[part], "type": "function", "function": function}
            message["toolCalls"] = [*message.get("toolCalls", ()), call]
        elif isinstance(part, Result):
            message |= {"toolCallId": self._call_ids[part], "content": result_content(part.content)}
        else:
            message["content"] = part.streamed if part.state == "open" else part.text

    def _correct(self) -> None:
        """In mid-turn, so that nobody reads a withdrawn answer beside the one that replaces it."""
        self._restate([part for part in self._homes if not _is_withdrawn(part)])

    def _restate(self, parts: list[Part]) -> None:
        self._flush()
        self._needs_correcting = False
        messages: dict[str, Shown] = {}
        for part in parts:
            if not isinstance(part, Question):
                self._show(part, messages)
        for snapshot in self._thread.restate(list(messages.values())):
            self._send("MESSAGES_SNAPSHOT", messages=snapshot)

    def _send(self, type: str, **fields: Any) -> None:
        self._flush()
        self._due.append({"type": type, **fields})

    def _flush(self) -> None:
        if part := self._growing:
            delta, self._growing, self._pieces = "".join(self._pieces), None, []
            self._due.append({"type": f"{_kind(part)}_CONTENT", "messageId": self._homes[part], "delta": delta})

    def _take(self) -> bytes:
        self._flush()
        due, self._due = self._due, []
        return frames(due)


def _kind(part: Text | Thought) -> str:
    return "TEXT_MESSAGE" if isinstance(part, Text) else "REASONING_MESSAGE"


def _role(part: Part) -> str:
    return "reasoning" if isinstance(part, Thought) else "tool" if isinstance(part, Result) else "assistant"


def _is_withdrawn(part: Part) -> bool:
    """A thought that was cut short may yet be part of the answer."""
    return isinstance(part, Text | Thought) and (part.state == "retracted" or (type(part), part.state) == (Text, "cut"))


def _result(result: Any) -> Any:
    if not is_chat_result(result):
        return result
    return {name: value for name, value in result.items() if name not in _TOLD_BY_EVENTS} or None


def _usage(tokens: Counter[str]) -> dict[str, int]:
    """The convention has 0 for a part of the tokens that was not reported, where AG-UI wants no count."""
    input, output = tokens["input_tokens"], tokens["output_tokens"]
    parts = {"cachedInputTokens": tokens["cached_tokens"], "reasoningTokens": tokens["reasoning_tokens"]}
    counts = {"inputTokens": input, "outputTokens": output, "totalTokens": input + output}
    return {name: min(n, _LARGEST_COUNT) for name, n in (counts | parts).items() if n or name in counts}
