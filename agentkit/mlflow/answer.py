"""Turns a `ResponsesAgent`'s stream events into chat events."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

from agentkit.chat.adapting import Relay
from agentkit.chat.content import as_json, reasoning_in
from agentkit.chat.items import CALL, OUTPUT, Item, assistant_message, by_call_id, tool_message
from agentkit.chat.scratch import Scratch
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.memory.conversation import Approver, Conversation, session_required
from agentkit.mlflow import items
from agentkit.mlflow.predicting import relay_from_thread


@dataclass
class _Draft:
    message_id: str
    pieces: list[str] = field(default_factory=list)
    annotations: list[Item] = field(default_factory=list)
    is_overtaken: bool = False
    """Whether the agent has completed another message since, with no tool call in between. Its own retry does that."""


class Answer:
    def __init__(self, context: InvocationContext, model: str) -> None:
        """`model` is the name for usage that the agent reports without one."""
        self.items: list[Item] = []
        self._scratch = Scratch(context, "mlflow")
        self._context = context
        self._model = model
        self._reply = Relay(context)
        self._custom_outputs: dict[str, Any] = {}
        self._drafts: dict[str, _Draft] = {}
        self._streams_reasoning = False
        self._items_before_text = 0  # how many there were at the latest delta
        self._count = 0

    async def recall(self) -> None:
        """Takes up what the agent had done in earlier tries, up to its last tool's result."""
        await self._reply.recall()
        for item in await self._scratch.read() or ():
            await self._add(item)

    async def start_over(self) -> None:
        """Of earlier attempts, only their usage still counts."""
        await self._reply.recall()
        self._reply.shown.clear()
        await self._scratch.read()  # so that the next write replaces it

    async def follow(self, events: Generator[dict[str, Any], None, None]) -> None:
        async with self._reply.leaving_no_drafts():
            await relay_from_thread(events, self._hear)
            results = items.last_results(self.items[self._items_before_text :])
            await self._close_drafts()
            if any(item["type"] == "mcp_approval_request" for item in self.items):
                return
            # A caller looks for the answer in an assistant's message, whatever else the agent has ended with.
            is_silent = not any(item["type"] == "message" for item in self.items)
            if content := results or (is_silent and self._custom_outputs and as_json(self._custom_outputs)):
                await self._reply.message({"id": self._next_id(), "role": "assistant", "content": content})

    async def finish(
        self, conversation: Conversation | None, questions: list[Item], approver: Approver
    ) -> dict[str, Any]:
        if questions and conversation is None:
            raise session_required()
        if conversation:
            asked = {question["id"]: items.question_of(question) for question in questions}
            ids = conversation.ask(asked, approver)
            conversation.save()
            for id, value in zip(ids, asked.values(), strict=True):
                await self._reply.interrupt(id, value)
        return self._reply.result() | ({"custom_outputs": self._custom_outputs} if self._custom_outputs else {})

    async def _hear(self, event: dict[str, Any]) -> None:
        self._context._attempt.outbox.require_open()
        self._custom_outputs |= event.get("custom_outputs") or {}
        match event:
            case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": str(text)}:
                await self._extend(str(event.get("item_id")), text)
            case {"type": "response.output_text.done" | "response.refusal.done"}:
                if (name := str(event.get("item_id"))) not in self._drafts:
                    await self._extend(name, event.get("text") or event.get("refusal") or "")
            case {"type": "response.output_text.annotation.added", "item_id": name} if name in self._drafts:
                self._drafts[name].annotations.append(event["annotation"])
            case {
                "type": "response.reasoning_summary_text.delta" | "response.reasoning_text.delta",
                "delta": str(text),
            }:
                self._streams_reasoning = True
                await self._reason(text)
            case {"type": "response.output_item.done", "item": dict(item)}:
                await self._take(item)
            case {"type": "response.completed" | "response.incomplete", "response": dict(response)}:
                await self._record_usage(response)
                self._custom_outputs |= response.get("custom_outputs") or {}
                heard = set(map(items.identity_of, self.items))
                for item in response.get("output") or ():
                    if items.identity_of(item) not in heard:
                        await self._take(item)
            case {"type": "error" | "response.error"}:
                raise _failure(event)
            case {"type": "response.failed"}:
                await self._record_usage(response := event.get("response") or {})
                raise _failure(response.get("error") or {})

    async def _extend(self, name: str, text: str) -> None:
        if not text:
            return
        if name not in self._drafts:
            if self.items and self.items[-1]["type"] == OUTPUT:
                await self._close_drafts()  # or the item of this text might be taken for that of an earlier one
            self._drafts[name] = _Draft(self._next_id())
        self._drafts[name].pieces.append(text)
        self._items_before_text = len(self.items)
        await self._reply.delta(text, self._drafts[name].message_id)

    async def _reason(self, text: str) -> None:
        """It belongs to the message that is being streamed, or else to the next."""
        draft = next(reversed(self._drafts.values()), None)
        if text:
            await self._reply.reasoning(text, draft.message_id if draft else self._id(self._count))

    async def _record_usage(self, response: dict[str, Any]) -> None:
        match usage := response.get("usage") or {}:
            case {"input_tokens": int(input), "output_tokens": int(output)} if min(input, output) >= 0:
                await self._reply.usage(
                    response.get("model") or self._model,
                    input,
                    output,
                    cached_tokens=(usage.get("input_tokens_details") or {}).get("cached_tokens") or 0,
                    reasoning_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
                )

    async def _take(self, item: Item) -> None:
        """An item that the agent has just completed."""
        if item["type"] == "reasoning":
            await self._reason("" if self._streams_reasoning else reasoning_in([item]))
            self._streams_reasoning = False
        elif item["type"] == "message" and self._drafts_are_apart_from(item):
            await self._close_drafts()
        await self._add(item)
        if item["type"] == OUTPUT:
            self._scratch.write(items.finished(self.items))

    def _drafts_are_apart_from(self, message: Item) -> bool:
        """Whether they were said before a tool ran, and this message does not say them again."""
        texts = ("".join(draft.pieces) for draft in self._drafts.values())
        has_run_tool = any(item["type"] == OUTPUT for item in self.items[self._items_before_text :])
        return has_run_tool and not any(text in items.text_in(message) for text in texts)

    async def _close_drafts(self) -> None:
        """Text that was streamed, and that no item has completed."""
        drafts, self._drafts = self._drafts, {}
        for name, draft in drafts.items():
            if draft.is_overtaken:
                await self._reply.retract(draft.message_id)
            else:
                self.items.append(item := items.text_item(name, "".join(draft.pieces)))
                await self._reply.message(items.message_of(draft.message_id, item, draft.annotations))

    async def _add(self, item: Item) -> None:
        self.items.append(item)
        if item["type"] == "message":
            draft = self._pop_draft_of(item) or _Draft(self._next_id())
            await self._reply.message(items.message_of(draft.message_id, item, draft.annotations))
        elif item["type"] == CALL:
            await self._reply.message(assistant_message(self._next_id(), [item]))
        elif item["type"] == OUTPUT:
            call = by_call_id(self.items, CALL).get(item["call_id"], {})
            await self._reply.message(tool_message(self._next_id(), item, call.get("name", "")))
        elif item["type"] in items.HOSTED_CALLS:
            call, output = items.as_call_and_output(item, item.get("id") or self._id(self._count))
            await self._reply.message(assistant_message(self._next_id(), [call]))
            await self._reply.message(tool_message(self._next_id(), output, call["name"]))

    def _pop_draft_of(self, item: Item) -> _Draft | None:
        """Agents often give the deltas and their item different ids. Then it goes by the text, or takes the latest."""
        names = list(self._drafts)
        alike = (name for name in names if "".join(self._drafts[name].pieces) == items.text_in(item))
        name = item["id"] if item["id"] in self._drafts else next(alike, names[-1] if names else None)
        if name is None:
            return None
        for earlier in names[: names.index(name)]:
            self._drafts[earlier].is_overtaken = True
        return self._drafts.pop(name)

    def _next_id(self) -> str:
        self._count += 1
        return self._id(self._count - 1)

    def _id(self, number: int) -> str:
        """Numbered, so that a recovery's messages replace those of the attempt before it."""
        return f"{self._context.invocation_id}-{number}"


def _failure(error: dict[str, Any]) -> AgentError:
    return AgentError(error.get("code") or "AGENT_ERROR", error.get("message") or "The agent failed.", 500)
