"""How a turn gets between the SDK and whichever models its agents have.

The SDK has no hook for that: a run's hooks miss the agents that are used as tools, and see a response only after its
calls' ids have been judged. So a model is given a subclass of its own class. Outside a turn, that only mends what
would make a request or a response fail.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from agents import (
    Agent,
    Handoff,
    Model,
    ModelProvider,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
)
from openai import AsyncStream
from openai.types.chat import ChatCompletion

from agentkit.chat.adapting import well_encoded
from agentkit.chat.completions import mended_arguments, sendable_arguments, split_content, unique_call_id
from agentkit.chat.items import CALL, OUTPUT, by_call_id
from agentkit.openai.journal import Journal

_LEFT_OUT = {"type": "input_text", "text": "[The tool also returned an image or a file, which you cannot be shown.]"}


@dataclass
class _Turn:
    journal: Journal
    call_ids: set[str] = field(default_factory=set)
    """Those given out in this attempt, to the agents that are used as tools too."""


_turn: ContextVar[_Turn | None] = ContextVar("agentkit turn", default=None)
_calls: ContextVar[tuple["_Call", ...]] = ContextVar("agentkit calls to models", default=())
"""Those in progress. A model that passes its work on to another has its call ahead of the other's."""


@asynccontextmanager
async def watching(journal: Journal, agent: Agent[Any], theirs: RunConfig | None) -> AsyncIterator[RunConfig]:
    """Yields the config for a run whose models report to `journal`."""
    config = copy(theirs) if theirs else RunConfig()
    config.model_provider = _Provider(provider := config.model_provider)
    _watch_model(config.model)
    watch(agent)
    token = _turn.set(_Turn(journal))
    try:
        yield config
    finally:
        _turn.reset(token)
        if theirs is None:  # as the SDK does with a provider that it has made itself
            await provider.aclose()


def watch(first: Agent[Any]) -> None:
    """Covers the agents that it hands off to or uses as tools."""
    reachable = [first]
    for agent in reachable:
        _watch_model(agent.model)
        handed = (
            each._agent_ref() if isinstance(each, Handoff) and each._agent_ref else each for each in agent.handoffs
        )
        for other in (*handed, *(getattr(tool, "_agent_instance", None) for tool in agent.tools)):
            if isinstance(other, Agent) and not any(other is seen for seen in reachable):
                reachable.append(other)


def _watch_model(model: object) -> None:
    kind: type = type(model)  # a mock only claims to be a `Model`
    if issubclass(kind, Model) and not issubclass(kind, _Watched):
        object.__setattr__(model, "__class__", _watched_class(kind))


@cache
def _watched_class(kind: type) -> type:
    """Its objects are compared as those of `kind`, and their copies and pickles are of `kind`."""

    def reduce(model: Any, protocol: int) -> Any:
        make, arguments, *rest = model._unwatched.__reduce_ex__(protocol)
        return make, tuple(kind if each is type(model) else each for each in arguments), *rest

    mixins = {OpenAIChatCompletionsModel: WatchedCompletions, OpenAIResponsesModel: _WatchedRequests, Model: _Watched}
    mixin = next(mixin for base, mixin in mixins.items() if issubclass(kind, base))
    members = {"__module__": kind.__module__, "__class__": property(lambda _: kind), "__reduce_ex__": reduce}
    return type(kind.__name__, (mixin, kind), members)


class _Provider(ModelProvider):
    def __init__(self, theirs: ModelProvider) -> None:
        self._theirs = theirs

    def get_model(self, model_name: str | None) -> Model:
        _watch_model(model := self._theirs.get_model(model_name))
        return model


class _Watched(Model):
    @property
    def _unwatched(self) -> Any:
        """The model as its own class has it."""
        return super()

    async def get_response(self, *listed: Any, **named: Any) -> Any:
        call = _Call(self, listed, named)
        response: ModelResponse = await self._unwatched.get_response(*call.listed, **call.named)
        call.end(response.output, response.usage)
        return response

    async def stream_response(self, *listed: Any, **named: Any) -> AsyncIterator[Any]:
        call = _Call(self, listed, named)
        events = self._unwatched.stream_response(*call.listed, **call.named)
        try:
            async for event in events:
                call.hear(event)
                yield event
        except Exception:
            call.fail()
            raise
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()


class _Call:
    def __init__(self, model: Model, listed: tuple[Any, ...], named: dict[str, Any]) -> None:
        """The arguments are passed on as they came, by position or by name. The second is the model's input."""
        self.listed, self.named = listed, named
        self._turn = turn = _turn.get()
        self._name = str(getattr(model, "model", None) or type(model).__name__)
        self._outer, self._is_reported = _calls.get(), False
        if turn:
            _calls.set((*self._outer, self))
        self._opening: object = None
        self._items: list[Any] = []
        input = listed[1] if len(listed) > 1 else named.get("input")
        self._input = input if isinstance(input, list) else []
        if turn and turn.journal.progress.notes and self._input:
            noted = [turn.journal.with_note(item) for item in self._input]
            self.listed = tuple(noted if each is input else each for each in listed)
            self.named = {name: noted if each is input else each for name, each in named.items()}

    def hear(self, event: Any) -> None:
        if event.type == "response.created":
            self._opening = event
        elif event.type == "response.output_item.done":
            self._items.append(event.item)
        elif event.type in ("response.completed", "response.incomplete", "response.failed"):
            self.end(event.response.output or self._items, event.response.usage)

    def fail(self) -> None:
        _calls.set(self._outer)
        if self._turn and self._opening:
            narrator = self._turn.journal.narrator
            narrator.reply.soon(narrator.abandon(self._opening))

    def end(self, output: list[Any], usage: Any) -> None:
        """A model that passes its work on to others has nothing to add to what they have reported."""
        _calls.set(self._outer)
        if self._turn is None or self._is_reported:
            return
        for each in (*self._outer, self):
            each._is_reported = True
        if calls := [item for item in output if item.type == CALL]:
            taken = self._turn.call_ids
            taken.update(self._turn.journal.call_ids(), by_call_id(self._input, CALL))
            for call in calls:
                call.call_id = unique_call_id(call.call_id, taken)
                call.arguments = mended_arguments(call.arguments)
        if usage and (usage.input_tokens or usage.output_tokens):
            reply = self._turn.journal.narrator.reply
            reply.soon(
                reply.usage(
                    self._name,
                    usage.input_tokens or 0,
                    usage.output_tokens or 0,
                    cached_tokens=getattr(usage.input_tokens_details, "cached_tokens", None) or 0,
                    reasoning_tokens=getattr(usage.output_tokens_details, "reasoning_tokens", None) or 0,
                )
            )


class _WatchedRequests(_Watched):
    async def _fetch_response(self, system_instructions: str | None, input: Any, *rest: Any, **named: Any) -> Any:
        try:
            return await self._unwatched._fetch_response(system_instructions, input, *rest, **named)
        except UnicodeEncodeError:  # a tool or the model has put half an emoji in the history, so nothing was sent
            return await self._unwatched._fetch_response(system_instructions, well_encoded(input), *rest, **named)


class WatchedCompletions(_WatchedRequests):
    async def _fetch_response(self, system_instructions: str | None, input: Any, *rest: Any, **named: Any) -> Any:
        if isinstance(input, list):
            input = [_sendable(item) for item in input]
        fetched = await super()._fetch_response(system_instructions, input, *rest, **named)
        if not isinstance(fetched, ChatCompletion):
            return fetched[0], _Chunks(fetched[1])
        for choice in fetched.choices or ():
            _flatten(choice.message)
        return fetched


class _Chunks:
    """A stream whose content is text. The SDK finds the rest of it, such as `close`, where it was."""

    def __init__(self, stream: AsyncStream[Any]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            for choice in chunk.choices or ():
                _flatten(choice.delta)
            yield chunk


def _flatten(message: Any) -> None:
    if message and isinstance(message.content, list | dict):
        text, reasoning = split_content({"content": message.content})
        message.content = text or None
        if reasoning:
            message.reasoning_content = reasoning


def _sendable(item: Any) -> Any:
    if item.get("type") == OUTPUT and isinstance(parts := item["output"], list):  # the SDK would drop all but text
        return {**item, "output": [part if "text" in part else _LEFT_OUT for part in parts]}
    return {**item, "arguments": sendable_arguments(item["arguments"])} if item.get("type") == CALL else item
