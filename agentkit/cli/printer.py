"""Prints an event stream as it comes: a chat agent's replies as flowing text, any other event as a line.

Reasoning, notices and usage go to stderr, so that a pipe gets the answer.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from agentkit.cli import terminal

_COUNTS = ("input_tokens", "output_tokens")


@dataclass(eq=False)
class _Reply:
    shown: str = ""
    heard: int = 0  # how much of `shown` the current attempt has streamed again


class Printer:
    """Printed text cannot be taken back. So text that comes again is skipped, and text that differs starts a line."""

    def __init__(self) -> None:
        self._replies: list[_Reply] = []
        self._by_id: dict[str | None, _Reply] = {}
        self._repeatable: list[_Reply] = []  # from earlier attempts, which a new one may repeat under other ids
        self._unfinished: _Reply | None = None
        self._on_line: _Reply | None = None
        self._notice: str | None = None
        self._interrupts: list[object] = []
        self._is_reasoning = False
        self._usage: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by model

    def show(self, type: str, data: dict[str, Any]) -> None:
        if type == "run.started":
            self._start_attempt(data["attempt"], data.get("reason"))
        elif type == "run.completed":
            self._show_result(data["output"])
        elif type == "delta" and (text := _text(data.get("content"))) is not None:
            self._show_delta(_id(data.get("message_id")), text)
        elif type == "message" and _is_message(data.get("message")):
            self._show_message(data["message"], data.get("message_id"))
        elif type == "reasoning" and (text := _text(data.get("content"))) is not None:
            self._show_reasoning(text)
        elif type == "retract":
            self._retract(_id(data.get("message_id")))
        elif type == "usage" and all(isinstance(data.get(name), int) for name in _COUNTS):
            self._usage[str(data.get("model"))].update({"calls": 1, **{name: data[name] for name in _COUNTS}})
        elif not type.startswith("run."):
            self._list(type, {key: value for key, value in data.items() if (key, value) != ("type", type)})

    def finish(self) -> None:
        self.end_line()
        for model, used in self._usage.items():
            calls = "1 call" if used["calls"] == 1 else f"{used['calls']:,} calls"
            line = f"[{model}: {used['input_tokens']:,} tokens in and {used['output_tokens']:,} out, in {calls}.]"
            terminal.write(terminal.one_line(line), err=True)

    def end_line(self) -> None:
        if self._is_reasoning:
            terminal.write("", err=True)
            self._is_reasoning = False
        if self._on_line and not self._on_line.shown.endswith("\n"):
            terminal.write("")
        self._on_line = None
        if self._notice:
            terminal.write(self._notice, err=True)
            self._notice = None

    def _start_attempt(self, attempt: int, reason: str | None) -> None:
        if attempt == 1 or reason == "wake":
            return  # a wake repeats no event, so the stream just goes on
        # The notice waits for the end of the line, so as not to break a sentence that the new attempt completes.
        cause = "failed" if reason == "retry" else "was interrupted"
        self._notice = f"[The run {cause}, and went on as attempt {attempt}.]"
        self._by_id, self._repeatable, self._unfinished = {}, list(self._replies), None

    def _show_reasoning(self, text: str) -> None:
        if text and not self._is_reasoning:
            self.end_line()
            text, self._is_reasoning = f"[reasoning] {text}", True
        terminal.write(text, end="", err=True)

    def _retract(self, id: str | None) -> None:
        """The draft is forgotten, so an answer that begins as it did is printed whole."""
        reply = self._by_id.pop(id, None)
        if reply or self._is_reasoning:
            self.end_line()
        if reply in self._replies:
            self._replies.remove(reply)
            self._unfinished = None if self._unfinished is reply else self._unfinished
            terminal.write("[That draft was withdrawn.]", err=True)

    def _show_delta(self, id: str | None, text: str) -> None:
        if text:
            self._unfinished = self._by_id[id] = self._by_id.get(id) or self._begin(text)
            self._extend(self._unfinished, text)

    def _show_message(self, message: dict[str, Any], given_id: object) -> None:
        text = _reply_text(message)
        if text:
            id = _id(given_id or message.get("id"))
            reply = self._by_id.get(id) or self._by_id.get(None) or self._continued_by(text) or self._begin(text)
            self._complete(reply, text)
            self._by_id[id] = reply
        self._by_id.pop(None, None)
        self._unfinished = None
        if not text or message.get("tool_calls"):
            self._list("message", {key: value for key, value in message.items() if not (text and key == "content")})

    def _show_result(self, result: Any) -> None:
        said = {"", *(reply.shown.strip() for reply in self._replies)}
        messages = result.get("output") if isinstance(result, dict) else None
        if isinstance(result, str):
            messages, result = [{"role": "assistant", "content": result}], {}
        if not (isinstance(messages, list) and all(map(_is_message, messages)) and (messages or "status" in result)):
            self.end_line()
            terminal.write(json.dumps(result, ensure_ascii=False, indent=2))
            return
        for message in messages:
            if _reply_text(message).strip() not in said:
                self._show_message(message, None)
        interrupts = result.get("interrupts")
        for interrupt in interrupts if isinstance(interrupts, list) else []:
            if interrupt not in self._interrupts:
                self._list("interrupt", interrupt)

    def _continued_by(self, text: str) -> _Reply | None:
        """Deltas and their message do not always bear the same id."""
        reply = self._unfinished
        return reply if reply and text.strip().startswith(reply.shown[: reply.heard].strip()) else None

    def _begin(self, text: str) -> _Reply:
        for reply in self._repeatable:
            if reply.shown.startswith(text) or text.startswith(reply.shown):
                self._repeatable.remove(reply)
                reply.heard = 0
                return reply
        self._replies.append(_Reply())
        return self._replies[-1]

    def _complete(self, reply: _Reply, text: str) -> None:
        if text.strip() != reply.shown.strip():
            if not text.startswith(reply.shown):
                self.end_line()
                reply.shown = ""
            reply.heard = 0
            self._extend(reply, text)
        reply.heard = len(reply.shown)

    def _extend(self, reply: _Reply, text: str) -> None:
        known = reply.shown[reply.heard : reply.heard + len(text)]
        if not text.startswith(known):
            self.end_line()
            text, known = reply.shown[: reply.heard] + text, ""
            reply.shown, reply.heard = "", 0
        reply.heard += len(text)
        if new := text[len(known) :]:
            if self._on_line is not reply:
                self.end_line()
            self._on_line = reply
            reply.shown += new
            terminal.write(new, end="")

    def _list(self, type: str, fields: object) -> None:
        if type == "interrupt":
            self._interrupts.append(fields)
        self.end_line()
        terminal.write(terminal.one_line(f"[{type}] {json.dumps(fields, ensure_ascii=False)}"))


def _id(value: object) -> str | None:
    return None if value is None else str(value)


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value


def _text(content: object) -> str | None:
    """Content is a string or a list of parts. None if no part is text."""
    parts = content if isinstance(content, list) else [content]
    values = (part.get("text") if isinstance(part, dict) else part for part in parts)
    texts = [value for value in values if isinstance(value, str)]
    return "".join(texts) if texts else None


def _reply_text(message: dict[str, Any]) -> str:
    return (_text(message.get("content")) or "") if message["role"] == "assistant" else ""
