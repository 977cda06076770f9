"""Turns a `ResponsesAgent`'s stream events into chat events."""

import json
from contextlib import suppress
from typing import Any

from agentkit.chat.adapting import Relay
from agentkit.chat.items import CALL, OUTPUT, Item, assistant_message, by_call_id, tool_message
from agentkit.chat.scratch import Scratch
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.memory.conversation import Conversation, session_required


class Answer:
    def __init__(self, context: InvocationContext) -> None:
        self.items: list[Item] = []
        self._scratch = Scratch(context, "mlflow")
        self._context = context
        self._reply = Relay(context)
        self._custom_outputs: dict[str, Any] = {}
        self._drafts: dict[str, list[str]] = {}
        self._open_ids: dict[object, str] = {}
        self._count = 0

    async def recall(self) -> None:
        """Takes up what the agent had done in earlier tries, up to its last tool's result."""
        await self._reply.recall()
        for item in await self._scratch.read() or ():
            await self._add(item)

    async def start_over(self) -> None:
        await self._scratch.read()  # so that the next write replaces it

    async def hear(self, event: dict[str, Any]) -> None:
        self._context._attempt.outbox.require_open()
        self._custom_outputs |= event.get("custom_outputs") or {}
        match event:
            case {"type": "response.output_text.delta", "item_id": str(name), "delta": str(text)}:
                if name not in self._drafts and self.items and self.items[-1]["type"] == "function_call_output":
                    await self.close_drafts()  # or the item of this text might be taken for that of an earlier one
                self._drafts.setdefault(name, []).append(text)
                await self._reply.delta(text, self._id_for(name))
            case {"type": "response.output_item.done", "item": dict(item)}:
                await self._add(item)
                if item["type"] == OUTPUT:
                    self._scratch.write(_finished(self.items))
            case {"type": "error" | "response.error"}:
                raise _failure(event)
            case {"type": "response.failed"}:
                raise _failure(event.get("response", {}).get("error") or {})

    async def close_drafts(self) -> None:
        """Text that was streamed, and that no item has completed."""
        for name, pieces in list(self._drafts.items()):
            content = [{"type": "output_text", "text": "".join(pieces)}]
            await self._add({"type": "message", "id": name, "role": "assistant", "content": content})

    async def finish(self, conversation: Conversation | None, questions: list[Item]) -> dict[str, Any]:
        if questions and conversation is None:
            raise session_required()
        if conversation:
            asked = {question["id"]: _approval_of(question) for question in questions}
            ids = conversation.ask(asked)
            conversation.save()
            for id, value in zip(ids, asked.values(), strict=True):
                await self._reply.interrupt(id, value)
        return self._reply.result() | ({"custom_outputs": self._custom_outputs} if self._custom_outputs else {})

    async def _add(self, item: Item) -> None:
        self.items.append(item)
        if item["type"] == "message":
            # Agents often give the deltas and their item different ids.
            name = item["id"] if item["id"] in self._drafts else next(iter(self._drafts), None)
            self._drafts.pop(name or "", None)
            await self._reply.message(assistant_message(self._closing_id(name), [{"role": "assistant", **item}]))
        elif item["type"] == "function_call":
            await self._reply.message(assistant_message(self._closing_id(None), [item]))
        elif item["type"] == "function_call_output":
            call = by_call_id(self.items, "function_call").get(item["call_id"], {})
            await self._reply.message(tool_message(self._closing_id(None), item, call.get("name", "")))

    def _id_for(self, name: str | None) -> str:
        """Numbered, so that a recovery's messages replace those of the attempt before it."""
        if name not in self._open_ids:
            self._open_ids[name] = f"{self._context.invocation_id}-{self._count}"
            self._count += 1
        return self._open_ids[name]

    def _closing_id(self, name: str | None) -> str:
        self._id_for(name)
        return self._open_ids.pop(name)


def _finished(items: list[Item]) -> list[Item]:
    """Without the calls that have no result yet, which no model would take."""
    outputs = by_call_id(items, OUTPUT)
    return [item for item in items if item["type"] != CALL or item["call_id"] in outputs]


def _failure(error: dict[str, Any]) -> AgentError:
    return AgentError(error.get("code") or "AGENT_ERROR", error.get("message") or "The agent failed.", 500)


def _approval_of(request: Item) -> dict[str, Any]:
    arguments = request["arguments"]
    with suppress(ValueError):
        arguments = json.loads(arguments)
    return {"tool_calls": [{"name": request["name"], "arguments": arguments}]}
