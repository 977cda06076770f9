"""What a client is told of a turn: notes on its progress, and then a tool's result."""

from typing import Any

from mcp import types

from agentkit.errors import AgentError
from agentkit.protocols.fold import Call, Ending, Listener, Question, Result, Text, Thought
from agentkit.protocols.fold.content import as_text
from agentkit.protocols.fold.messages import is_chat_result
from agentkit.protocols.mcp.questions import OpenQuestion
from agentkit.protocols.mcp.wire import result_for, well_formed
from agentkit.store.records import Invocation

_LONGEST_NOTE = 200
_PIECES_PER_NOTE = 50
_CANCELLED = {"code": "CANCELLED", "message": "The invocation was cancelled."}


class Progress(Listener):
    """Notes never quote the answer, since a recovery may word it differently."""

    def __init__(self) -> None:
        self.ending: Ending | None = None
        self._note: str | None = None

    def take_note(self) -> str | None:
        note, self._note = self._note, None
        return note and note[:_LONGEST_NOTE]

    def started(self, attempt: int) -> None:
        self._note = "Started" if attempt == 1 else "Resumed"

    def grew(self, part: Text | Thought, text: str) -> None:
        if len(part.pieces) % _PIECES_PER_NOTE == 1:
            self._note = "Writing" if isinstance(part, Text) else "Thinking"

    def added(self, part: Call | Result | Question) -> None:
        if isinstance(part, Call):
            self._note = f"Calling {part.name}"

    def noticed(self, event: dict[str, Any]) -> None:
        self._note = next((text for name in ("message", "type") if isinstance(text := event.get(name), str)), "Working")

    def ended(self, ending: Ending) -> None:
        self.ending = ending


def turn_result(version: str, turn: Invocation, ending: Ending, questions: list[OpenQuestion]) -> dict[str, Any]:
    about: dict[str, Any] = {"session_id": turn.session_id} if turn.session_id else {}
    if questions:
        about["questions"] = [
            {"id": each.id, "value": each.value, **({"approver": each.approver} if each.approver else {})}
            for each in questions
        ]
    if ending.status == "completed":
        text = "\n\n".join(part.text for part in ending.parts if isinstance(part, Text))
        outcome = {"status": "interrupted" if questions else "completed", "text": text, **_output_of(ending.result)}
    else:
        outcome = _failure(ending.status, ending.error or _CANCELLED)
    # Many hosts show their model only the text, so that too must say how to go on.
    hint = "The agent waits for answers" if questions else "To go on with this conversation"
    texts = [outcome["text"], f"{hint}: {as_text(about)}" if about else ""]
    return _result(version, texts, {**outcome, **about, "invocation_id": turn.id})


def refusal_result(version: str, error: AgentError) -> dict[str, Any]:
    """For a call that has started no turn."""
    outcome = _failure("failed", {"code": error.code, "message": error.message})
    return _result(version, [outcome["text"]], outcome)


def _failure(status: str, error: dict[str, Any]) -> dict[str, Any]:
    code, message = error["code"], error["message"]
    return {"status": status, "text": f"{code}: {message}", "error": {"code": code, "message": message}}


def _output_of(result: Any) -> dict[str, Any]:
    """A chat result's messages are left out. They have all that the agent's own tools returned."""
    if is_chat_result(result):
        return next(({"output": result[name]} for name in ("final_output", "custom_outputs") if name in result), {})
    return {} if isinstance(result, str) else {"output": result}


def _result(version: str, texts: list[str], structured: dict[str, Any]) -> dict[str, Any]:
    content: list[types.ContentBlock] = [types.TextContent(text=well_formed(text)) for text in texts if text]
    result = types.CallToolResult(content=content, is_error="error" in structured)
    return {**result_for(version, "tools/call", result), "structuredContent": structured}
