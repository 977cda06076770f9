"""Builds one assistant's UI message from a turn, and from those that answer its questions. Each turn is one step."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from heapq import merge
from typing import Any

from agentkit.chat.adapting import REJECTED
from agentkit.protocols.ai_sdk.pieces import Data, Piece, Tool, Words, parsed
from agentkit.protocols.fold import Call, Ending, Fold, Listener, Part, Question, Result, Text, Thought
from agentkit.protocols.fold.content import as_text

_NO_RESULT = {"errorText": "The turn ended before this tool gave a result."}
_NUMBERS = re.compile(r"(_\d+)+")
_USAGE = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cachedTokens": "cached_tokens",
    "reasoningTokens": "reasoning_tokens",
}
_OUTPUTS = {"customOutputs": "custom_outputs", "finalOutput": "final_output"}


class Answer:
    def __init__(self, id: str) -> None:
        self.id = id
        self.steps: list[Step] = []
        self.metadata: dict[str, Any] = {}
        self.changed: dict[Piece, None] = {}
        """In the order of their first change. Whoever tells a client of them empties it."""
        self.tokens: Counter[str] = Counter()

    def begin(self, invocation_id: str, answers: Mapping[str, Any]) -> Fold:
        """`answers` are those of the turn's `resume`, by their questions' ids. The fold takes the turn's events."""
        self.metadata |= {"invocationId": invocation_id, "status": "active", "error": None}
        self.steps.append(Step(self, answers))
        return Fold(self.steps[-1])

    def pieces(self) -> Iterator[Piece]:
        return (piece for step in self.steps for piece in step.pieces)

    def tools(self) -> list[Tool]:
        return [piece for piece in self.pieces() if isinstance(piece, Tool)]

    def as_message(self) -> dict[str, Any]:
        parts: list[dict[str, Any]] = []
        for step in self.steps:
            if step.pieces:
                parts += [{"type": "step-start"}, *(piece.as_part() for piece in step.pieces)]
        return {"id": self.id, "role": "assistant", "metadata": self.metadata, "parts": parts}


class Step(Listener):
    def __init__(self, answer: Answer, answers: Mapping[str, Any]) -> None:
        self.pieces: list[Piece] = []
        self.is_revised = False
        """Whether a piece may have been dropped, moved or reworded since this was last unset."""
        self._answer = answer
        self._changed = answer.changed
        self._number = len(answer.steps)
        self._made: dict[object, Piece] = {}
        """By what each stands for, in the order in which they came."""
        self._notices: list[Data] = []
        self._heard: Counter[str] = Counter()
        self._tools = {tool.id: tool for tool in answer.tools()}
        self._inherited = [tool for tool in self._tools.values() if not tool.outcome]
        self._answered = [piece for piece in answer.pieces() if _take_answer(piece, answers)]
        self._changed.update(dict.fromkeys(self._answered))

    def started(self, attempt: int) -> None:
        self._heard.clear()

    def opened(self, part: Text | Thought) -> None:
        self._show(part, Words(part, f"{self._number}.{part.index}"))

    def grew(self, part: Text | Thought, text: str) -> None:
        self._changed[self._made[part]] = None

    def closed(self, part: Text | Thought) -> None:
        piece = self._made[part]
        self._changed[piece], self.is_revised = None, True
        if part.state != "whole":
            self.pieces.remove(piece)

    def added(self, part: Call | Result | Question) -> None:
        if isinstance(part, Call):
            self._call(part)
        elif isinstance(part, Result):
            self._result(part)
        elif calls := _calls_in(part.value):
            for index, call in enumerate(calls):
                id, name = call["id"], call["name"]
                tool = self._awaiting(id) or self._tool((part, index), id, name, call["arguments"])
                tool.question, tool.shares_question = part.id, index > 0
                tool.reopen()
                self._changed[tool] = None
        else:
            self._data("interrupt", part.id, {"id": part.id, "value": part.value})

    def noticed(self, event: dict[str, Any]) -> None:
        """An event replaces an earlier one of its type and id. Without an id, an equal one of an earlier attempt."""
        if not isinstance(id := event.get("id"), str):
            text = json.dumps(event)
            self._heard[text] += 1
            same = self._made.get(key := (text, self._heard[text]))
            if same is None:
                name = as_text(event.get("type", "event"))
                self._notices.append(piece := Data(name, f"{self._number}:{len(self._notices)}", event))
                self._show(key, piece)
        elif new := self._data(as_text(event.get("type", "event")), id, event):
            self._notices.append(new)

    def ended(self, ending: Ending) -> None:
        was_steered = isinstance(ending.result, dict) and ending.result.keys() == {"steered_into"}
        self._rebuild([] if was_steered else ending.parts)
        if ending.status == "failed" and not ending.parts and self._answered:
            self._reopen()
        elif not any(isinstance(part, Question) for part in ending.parts) or ending.status != "completed":
            self._give_up_calls()
        self._describe(ending)

    def _rebuild(self, parts: list[Part]) -> None:
        """The ending decides which parts there are, and what they say."""
        for tool in [*self._inherited, *(piece for piece in self._made.values() if isinstance(piece, Tool))]:
            tool.outcome = None
            if tool not in self._inherited:
                tool.question = None
        self.pieces, self.is_revised = [], True
        self._tools = {tool.id: tool for tool in self._answer.tools()}
        for part in parts:
            if isinstance(part, Text | Thought):
                self._show(part, self._made[part])
            else:
                self.added(part)
        places = {piece: place for place, piece in enumerate(self._made.values())}
        self.pieces = list(dict.fromkeys(merge(self.pieces, self._notices, key=places.__getitem__)))

    def _reopen(self) -> None:
        """The answers were refused, or nothing came of them, so the user can give them again."""
        for piece in self._answered:
            if isinstance(piece, Tool):
                piece.reopen()
            elif isinstance(piece, Data):
                piece.data = {name: value for name, value in piece.data.items() if name != "answer"}
            self._changed[piece] = None

    def _give_up_calls(self) -> None:
        """A page would show them as running for ever, and would send an approval again and again."""
        for tool in self._tools.values():
            if tool.state in ("input-available", "approval-responded"):
                tool.outcome, self._changed[tool] = _NO_RESULT, None

    def _describe(self, ending: Ending) -> None:
        tokens, metadata = self._answer.tokens, self._answer.metadata
        tokens.update(ending.tokens)
        metadata |= {"status": ending.status, "error": ending.error}
        if tokens:
            total = tokens["input_tokens"] + tokens["output_tokens"]
            metadata["usage"] = {theirs: tokens[ours] for theirs, ours in _USAGE.items()} | {"totalTokens": total}
        if isinstance(ending.result, dict):
            metadata |= {theirs: ending.result[ours] for theirs, ours in _OUTPUTS.items() if ours in ending.result}

    def _call(self, call: Call) -> None:
        known = self._tools.get(call.id)
        if known not in self._inherited:  # an answer's turn may repeat the call that it was asked about
            self._tool(call, call.id, call.name, call.arguments)

    def _result(self, result: Result) -> None:
        tool = self._awaiting(result.call_id) or self._tools.get(result.call_id)
        if tool and tool.outcome and tool not in self.pieces and tool not in self._inherited:
            tool = None  # an earlier turn has used the id for another call
        if tool is None and as_text(result.content).startswith(REJECTED):
            return  # its call is in an earlier message, which the stream cannot reach
        tool = tool or self._tool(result, result.call_id, result.name or "tool", {})
        tool.outcome, self._changed[tool] = {"output": parsed(result.content)}, None

    def _awaiting(self, id: str) -> Tool | None:
        """The latest call of that id without a result. An id that a turn uses again has had a number added."""
        waiting = [tool for tool in reversed(self._tools.values()) if not tool.outcome]
        numbered = (tool for tool in waiting if tool.id.startswith(id) and _NUMBERS.fullmatch(tool.id, len(id)))
        return next((tool for tool in waiting if tool.id == id), None) or next(numbered, None)

    def _tool(self, key: object, id: str, name: str, arguments: Any) -> Tool:
        while id in self._tools:  # the client would take two calls with one id for the same
            id += f"_{len(self._tools)}"
        tool = self._made.get(key)
        if not (isinstance(tool, Tool) and tool.id == id):
            tool = Tool(id, name, None)
        tool.name, tool.input = name, parsed(arguments or {})
        self._tools[id] = tool
        self._show(key, tool)
        return tool

    def _data(self, name: str, id: str, data: dict[str, Any]) -> Data | None:
        """The client replaces a part of the same name and id, in whichever step. Returns it if it is this step's."""
        for step in self._answer.steps:
            if isinstance(piece := step._made.get((name, id)), Data) and (step is self or piece in step.pieces):
                piece.data, self._changed[piece] = data, None
                if step is self and piece not in self.pieces:
                    self.pieces.append(piece)
                return None
        self._show((name, id), new := Data(name, id, data))
        return new

    def _show(self, key: object, piece: Piece) -> None:
        self._made[key], self._changed[piece] = piece, None
        self.pieces.append(piece)


def _take_answer(piece: Piece, answers: Mapping[str, Any]) -> bool:
    """Returns whether the piece is an open question, and one of these is its answer."""
    if isinstance(piece, Tool) and piece.state == "approval-requested" and str(piece.question) in answers:
        value = answers[str(piece.question)]
        fields = value if isinstance(value, dict) else {"approve": value}
        reason = {"reason": fields["reason"]} if isinstance(fields.get("reason"), str) else {}
        piece.verdict = {"approved": fields.get("approve") is True, **reason}
        return True
    if isinstance(piece, Data) and piece.name == "interrupt" and piece.id in answers and "answer" not in piece.data:
        piece.data = {**piece.data, "answer": answers[piece.id]}
        return True
    return False


def _calls_in(question: Any) -> list[dict[str, Any]]:
    """None, unless it asks for an approval."""
    match question:
        case {"tool_calls": list(calls)} if all(map(_is_call, calls)):
            return calls
    return []


def _is_call(value: Any) -> bool:
    match value:
        case {"id": str(), "name": str(), "arguments": _}:
            return True
    return False
