"""Follows each call to a model that a graph makes, in its nodes, tools, middleware and subgraphs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.outputs import LLMResult

from agentkit.chat.adapting import Relay, well_encoded
from agentkit.chat.completions import is_json_object, unique_call_id
from agentkit.chat.content import answer_in, reasoning_in
from agentkit.langgraph.keeping import TurnKeeper

# LangChain's marks on the calls to a model that a tool or a middleware makes for itself.
_NOT_FOR_THE_USER = ("lc_tool_call_id", "lc_internal_call")


@dataclass
class _Call:
    model: str
    history: Sequence[BaseMessage]
    speaks_openai: bool
    message_id: str | None = None
    usage: UsageMetadata | None = None
    """The latest that was streamed. Some servers give a running total with every chunk, which LangChain adds up."""
    pieces: list[AIMessageChunk] = field(default_factory=list)
    """The chunks of its tool calls."""


class Responses(BaseCallbackHandler):
    """Records usage, retracts what a failed call had streamed, and mends a response before the graph gets it."""

    run_inline = True
    ignore_chain = ignore_agent = True

    def __init__(self, reply: Relay, keeper: TurnKeeper, call_ids: Iterable[str]) -> None:
        """`call_ids` are not to be used again, even if they are not in the history that a model is given."""
        self._reply = reply
        self._keeper = keeper
        self._call_ids = set(call_ids)
        self._calls: dict[UUID, _Call] = {}
        self._failed: set[str | None] = set()

    async def relay(self, chunk: object, metadata: dict[str, Any]) -> None:
        """Takes a chunk of the graph's stream, which may be behind these callbacks."""
        if not isinstance(chunk, AIMessageChunk) or not metadata.keys().isdisjoint(_NOT_FOR_THE_USER):
            return
        reasoning = chunk.additional_kwargs.get("reasoning_content") or reasoning_in(chunk.content)
        if reasoning and isinstance(reasoning, str) and chunk.id not in self._failed:
            await self._reply.reasoning(reasoning, chunk.id)
        text = chunk.content if type(chunk.content) is str else chunk.text  # which is slow, and this is each token
        if text and chunk.id not in self._failed:
            self._keeper.save_if_due()  # a turn that interrupts these words must find the question too
            await self._reply.delta(str(text), chunk.id)

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        metadata = details.get("metadata") or {}
        model = metadata.get("ls_model_name") or ""
        self._calls[run_id] = _Call(model, messages[0], metadata.get("ls_provider") in ("openai", "azure"))

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if (call := self._calls.get(run_id)) and isinstance(message := getattr(chunk, "message", None), AIMessageChunk):
            call.message_id = call.message_id or message.id
            if call.speaks_openai and message.usage_metadata:
                call.usage = message.usage_metadata
            if message.tool_call_chunks:
                call.pieces.append(message)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if (call := self._calls.pop(run_id, None)) and call.message_id:
            self._record(call.model, call.usage)
            if isinstance(error, Exception):  # the words of a turn that is cancelled stay
                self._failed.add(call.message_id)
                self._reply.soon(self._reply.retract(call.message_id))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        call = self._calls.pop(run_id, None)
        message = next((getattr(each, "message", None) for listed in response.generations for each in listed), None)
        if call and isinstance(message, AIMessage):
            model = call.model or message.response_metadata.get("model_name")
            self._record(model, call.usage or message.usage_metadata)
            if call.speaks_openai:
                _flatten(message)
            if isinstance(message.content, str):  # an emoji may have come as two tokens
                message.content = well_encoded(message.content)
            if message.tool_calls or message.invalid_tool_calls:
                _set_aside_malformed(message, call.pieces)
                self._rename_calls(message, call.history)

    def _record(self, model: str | None, usage: UsageMetadata | None) -> None:
        if not usage or usage.get("total_cost") == 0:  # that is how LangChain marks an answer from its cache
            return
        cached = (usage.get("input_token_details") or {}).get("cache_read") or 0
        reasoning = (usage.get("output_token_details") or {}).get("reasoning") or 0
        tokens = usage["input_tokens"], usage["output_tokens"]
        self._reply.soon(
            self._reply.usage(model or "unknown", *tokens, cached_tokens=cached, reasoning_tokens=reasoning)
        )

    def _rename_calls(self, message: AIMessage, history: Sequence[BaseMessage]) -> None:
        self._call_ids.update(getattr(each, "tool_call_id", "") for each in history if each.type == "tool")
        calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
        for call in calls:
            call["id"] = unique_call_id(call["id"], self._call_ids)


def _flatten(message: AIMessage) -> None:
    """Chat Completions takes no such parts back. The Responses API, whose replies have a status, needs them."""
    if isinstance(message.content, list) and message.response_metadata.keys().isdisjoint(("status", "output_version")):
        text, reasoning = answer_in(message.content), reasoning_in(message.content)
        if isinstance(text, str):
            message.content = text
            message.additional_kwargs |= {"reasoning_content": reasoning} if reasoning else {}


def _set_aside_malformed(message: AIMessage, pieces: list[AIMessageChunk]) -> None:
    """LangChain completes streamed arguments that were cut short, so a tool could run with half of a number."""
    if not pieces:
        return
    streamed = (pieces[0] + pieces[1:] if pieces[1:] else pieces[0]).tool_call_chunks
    if all(is_json_object(each["args"] or "") for each in streamed):
        return
    sound = [each for each in streamed if is_json_object(each["args"] or "")]
    message.tool_calls = AIMessageChunk(content="", tool_call_chunks=sound).tool_calls
    message.invalid_tool_calls = [
        invalid_tool_call(name=each["name"], args=each["args"], id=each["id"]) for each in streamed if each not in sound
    ]
