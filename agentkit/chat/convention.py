"""The convention that chat agents share: their input, their events and their result."""

from collections import Counter
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from agentkit.chat import questions
from agentkit.chat.untrusted import NotAllowed, users_own
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.store.values import is_storable_text

Message = dict[str, Any]
"""As in OpenAI's Chat Completions: `role` and `content`, then `tool_calls` or `tool_call_id`. It may have an `id`."""

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
_MOST_TOKENS = 2**31 - 1
_LONGEST_MODEL_NAME = 512


class _GivenMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["user", "assistant", "system", "developer", "tool"]
    content: Any = None

    @model_validator(mode="after")
    def _says_something(self) -> "_GivenMessage":
        if not (isinstance(self.content, str | list) or (self.content is None and hasattr(self, "tool_calls"))):
            raise ValueError("content must be text, or a list of parts")
        return self


class _Messages(BaseModel):
    messages: list[_GivenMessage]


class Resume(BaseModel):
    """The answer to an interrupt. For an approval, `value` is true, false or `{approve, reason, arguments}`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    interrupt_id: str
    value: Any


_ANSWERS = TypeAdapter(list[Resume])


class ChatInput(BaseModel):
    """A turn's input, whichever of its three forms it came in."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    messages: list[Message] = []
    actor: str = Field("", max_length=512)
    model: str | None = None
    instructions: str | None = None
    custom_inputs: dict[str, Any] = {}
    resume: SerializeAsAny[Resume | None] = None
    """The turn's one answer. If it has several, reading this fails the invocation with 422: see `answers`."""
    model_settings: dict[str, Any] = {}

    @classmethod
    def read(cls, input: Any, *, trusted: bool = True) -> "ChatInput":
        """Takes a string, a list of messages or an object. Anything else fails the invocation with 422.

        With `trusted=False`, so does anything but a user's messages or an answer.
        """
        chat = input if isinstance(input, ChatInput) else cls._parse(input)
        if not trusted:
            chat = chat._as_untrusted()
        for answer in chat.answers:
            questions.require_open(answer.interrupt_id, trusted)
        return chat

    @classmethod
    def _parse(cls, input: Any) -> "ChatInput":
        if not isinstance(input, str | list | dict):
            raise invalid_input("it must be a string, a list of messages, or an object with messages")
        fields = input if isinstance(input, dict) else {"messages": input}
        try:
            chat = cls.model_validate({name: value for name, value in fields.items() if value is not None})
            _Messages.model_validate({"messages": chat.messages})
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:200]
            raise invalid_input(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
        if bool(chat.messages) == bool(chat.answers):
            raise invalid_input("it must have either messages or resume")
        return chat

    def _as_untrusted(self) -> "ChatInput":
        try:
            if self.instructions:
                raise NotAllowed("instructions")
            if self.actor:
                raise NotAllowed("actor", "this caller may not send it, nor the Responses API's user, which sets it")
            messages = [users_own(message, f"messages.{index}") for index, message in enumerate(self.messages)]
        except NotAllowed as error:
            raise AgentError("INVALID_INPUT", f"The input is not allowed: {error}.", 422) from None
        return self.model_copy(update={"messages": messages})

    @property
    def text(self) -> str:
        """What the last message says."""
        return text_of(self.messages[-1].get("content")) if self.messages else ""

    @property
    def answers(self) -> list[Resume]:
        """All that `resume` has, for a handler that can take several in one turn."""
        given = vars(self)["resume"]
        return list(given) if isinstance(given, list) else [given] if given else []

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattribute__(self, name: str) -> Any:
            """`read` cannot refuse several answers, since its caller may only be passing them on to an adapter."""
            value = super().__getattribute__(name)
            if name == "resume" and isinstance(value, list):
                raise questions.one_at_a_time("This agent takes one answer at a time")
            return value

    @field_validator("resume", mode="wrap")
    @classmethod
    def _may_be_several(cls, value: object, as_one: ValidatorFunctionWrapHandler) -> object:
        if not isinstance(value, list):
            return as_one(value)
        if not 0 < len(value) <= questions.MOST_ANSWERS:
            raise ValueError(f"a list must have 1 to {questions.MOST_ANSWERS} answers")
        answers = _ANSWERS.validate_python(value)
        [(id, count)] = Counter(answer.interrupt_id for answer in answers).most_common(1)
        if count > 1:
            raise ValueError(f"the interrupt {id!r:.80} is answered more than once")
        return answers if len(answers) > 1 else answers[0]

    @field_validator("messages", mode="before")
    @classmethod
    def _text_is_the_users(cls, value: object) -> object:
        return [{"role": "user", "content": value}] if isinstance(value, str) else value

    @field_validator("actor")
    @classmethod
    def _can_be_stored(cls, value: str) -> str:
        if not is_storable_text(value):
            raise ValueError("must be text without NUL")
        return value


class Reply:
    """Emits a turn's events, and builds its result from them."""

    def __init__(self, context: InvocationContext) -> None:
        self._context = context
        self._messages: dict[object, Message] = {}
        self._interrupts: list[dict[str, Any]] = []
        self._tokens: Counter[str] = Counter()

    async def delta(self, content: str, message_id: str | None = None) -> None:
        """A piece of text, which does not wait for its commit."""
        await self._emit({"type": "delta", "content": content, "message_id": message_id}, wait=False)

    async def reasoning(self, content: str, message_id: str | None = None) -> None:
        """A piece of the model's reasoning, which is no part of the answer. It does not wait for its commit."""
        await self._emit({"type": "reasoning", "content": content, "message_id": message_id}, wait=False)

    async def retract(self, message_id: str | None = None) -> None:
        """Withdraws the deltas and the reasoning of a message that will never be completed."""
        await self._emit({"type": "retract", "message_id": message_id}, wait=False)

    async def usage(
        self, model: str, input_tokens: int, output_tokens: int, *, cached_tokens: int = 0, reasoning_tokens: int = 0
    ) -> None:
        """Records one call to a model. Cached tokens are part of the input, and reasoning tokens of the output."""
        if not (isinstance(model, str) and 0 < len(model) <= _LONGEST_MODEL_NAME and is_storable_text(model)):
            raise ValueError(f"model must be a name of 1 to {_LONGEST_MODEL_NAME} characters, without NUL")
        counts = map(_checked_count, _COUNTS, (input_tokens, output_tokens, cached_tokens, reasoning_tokens))
        event = {"type": "usage", "model": model, **dict(zip(_COUNTS, counts, strict=True))}
        await self._emit(event, wait=False)
        self._count(event)

    async def message(self, message: Message) -> None:
        """A whole message. It replaces its deltas, and any earlier message of the same id."""
        await self._emit({"type": "message", "message": message})
        self._messages[message.get("id") or object()] = message

    async def interrupt(self, id: str, value: Any) -> None:
        """A question, which a later invocation answers with `resume`."""
        await self._ask({"type": "interrupt", "id": id, "value": value})
        self._interrupts.append({"id": id, "value": value})

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = {"output": list(self._messages.values()), "status": "completed"}
        if self._interrupts:
            result |= {"status": "interrupted", "interrupts": self._interrupts}
        if tokens := self._tokens:
            result["usage"] = {**tokens, "total_tokens": tokens["input_tokens"] + tokens["output_tokens"]}
        return result

    def _count(self, usage: dict[str, Any]) -> None:
        self._tokens.update({name: count if type(count := usage.get(name)) is int else 0 for name in _COUNTS})

    async def _ask(self, event: dict[str, Any]) -> None:
        await self._emit(event)
        await questions.record(self._context, event["id"], event["value"])

    async def _emit(self, event: dict[str, Any], wait: bool = True) -> None:
        await self._context.emit(event, wait=wait)


def _checked_count(name: str, count: Any) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 <= int(count) <= _MOST_TOKENS:
        raise ValueError(f"{name} must be a whole number from 0 to {_MOST_TOKENS}, not {count!r:.80}")
    return int(count)


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of parts."""
    if not isinstance(content, list):
        return content or ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def invalid_input(problem: str) -> AgentError:
    return AgentError("INVALID_INPUT", f"The input is not a chat turn: {problem}.", 422)
