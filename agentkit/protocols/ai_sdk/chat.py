"""Does what a request of `useChat` asks: a new turn, an answer to questions, another try, or the rest of a stream."""

import json
from typing import Any

from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.parsing import AnyRequest, invalid
from agentkit.errors import AgentError
from agentkit.protocols.ai_sdk.answer import Answer
from agentkit.protocols.ai_sdk.exchanges import MESSAGE_TAG, Exchange, answer_of, answers_of, exchanges
from agentkit.protocols.ai_sdk.history import PURGED
from agentkit.protocols.ai_sdk.messages import approvals_in, history_of, says_the_same
from agentkit.protocols.ai_sdk.schemas import ChatQuery, ChatRequest, UIMessage
from agentkit.protocols.ai_sdk.stream import Chunks, MessageStream
from agentkit.protocols.answers import resume_of
from agentkit.protocols.turns import Turns, cannot_edit, invocation_id
from agentkit.service.invocations import Subscription
from agentkit.store.records import Invocation

PROTOCOL = "ai-sdk"

_UNANSWERED = ("failed", "cancelled")
_REFUSED = (400, 401, 403, 409, 422)
_FARTHEST_EDIT = 50


class Chat:
    """For one request."""

    def __init__(self, request: AnyRequest, id: str, query: ChatQuery) -> None:
        self._id = id
        self._agent = query.agent
        self._version = query.sdk
        self._invocations = invocations_of(request)
        self._turns = Turns(PROTOCOL, self._invocations, conversations_of(request), id, query.agent)

    async def send(self, body: ChatRequest) -> MessageStream:
        last, rest = body.messages[-1], {"custom_inputs": body.model_extra} if body.model_extra else {}
        is_regenerating = body.trigger == "regenerate-message"
        if not is_regenerating and body.message_id not in (None, last["id"]):
            raise _moved_on()
        if last["role"] == "assistant":
            if is_regenerating:
                raise cannot_edit()
            return await self._answer(last, _answers_in(body), rest)
        if body.resume:
            raise invalid("resume goes without a new message, as in sendMessage(undefined, { body: { resume } }).")
        if (is_regenerating or body.message_id) and (exchange := await self._having(last)):
            return await self._again(exchange, is_regenerating, rest)
        id = invocation_id(PROTOCOL, self._id, last["id"])
        try:
            subscription = await self._turns.say(id, history_of(body.messages), rest, {MESSAGE_TAG: last["id"]})
        except AgentError as error:
            raise cannot_edit() if error.code == "ID_CONFLICT" else error from None
        return self._stream(Answer(str(id)), str(id), {}, subscription)

    async def resume(self) -> MessageStream | None:
        """Replays the last answer even if it has ended, since the client may have missed that end."""
        exchange = await self._latest()
        return await self._replay(exchange) if exchange else None

    async def stop(self) -> None:
        """The newest goes first, so that a waiting turn does not start in between."""
        for turn in await self._turns.recent():
            if not turn.ending:
                await self._invocations.cancel(await self._invocations.read(turn.key), ())

    async def _latest(self) -> Exchange | None:
        return await anext(exchanges(self._invocations, self._id), None)

    async def _having(self, message: UIMessage) -> Exchange | None:
        """The last exchange, if this is its message. None if the message is new, and an error if it is an edit."""
        if message["id"].startswith(PURGED):
            raise cannot_edit()
        later = 0
        async for exchange in exchanges(self._invocations, self._id):
            for known in exchange.asked():
                if known["id"] == message["id"]:
                    if later or not says_the_same(known["parts"], message["parts"]):
                        raise cannot_edit()
                    return exchange
            if (later := later + 1) == _FARTHEST_EDIT:
                break
        return None

    async def _again(self, exchange: Exchange, is_regenerating: bool, rest: dict[str, Any]) -> MessageStream:
        *earlier, last = exchange.shown
        if last.status in _UNANSWERED:
            answer = await answer_of(self._invocations, exchange.id, earlier)
            id, subscription = await self._retry(last, rest)
            return self._stream(answer, id, answers_of(last), subscription)
        if last.finished_at and is_regenerating:
            raise cannot_edit()
        return await self._replay(exchange)

    async def _replay(self, exchange: Exchange) -> MessageStream:
        *earlier, last = exchange.shown
        answer = await answer_of(self._invocations, exchange.id, earlier)
        return self._stream(answer, last.id, answers_of(last), self._invocations.follow(last, after=0))

    async def _answer(self, message: UIMessage, answers: dict[str, Any], rest: dict[str, Any]) -> MessageStream:
        """The client goes on with the message that asked, so it is told only what the answer's turn adds."""
        if (exchange := await self._latest()) is None:
            raise _moved_on()
        turns = exchange.shown
        repeated = turns.pop() if len(turns) > 1 and _is_repeat(turns[-1], answers, message) else None
        answer = await answer_of(self._invocations, exchange.id, turns)
        _refuse_outputs(message, answer, is_repeat=bool(repeated))
        if repeated is None:
            new = invocation_id(PROTOCOL, self._id, exchange.turns[-1].id, json.dumps(answers))
            resume = [{"interrupt_id": id, "value": value} for id, value in answers.items()]
            input = {"resume": resume_of(resume), **rest}
            id, subscription = str(new), await self._turns.start(new, input)
        elif repeated.status in _UNANSWERED:
            id, subscription = await self._retry(repeated, rest)
        else:
            id, subscription = repeated.id, self._invocations.follow(repeated, after=0)
        return self._stream(answer, id, answers, subscription, continues=True)

    async def _retry(self, turn: Invocation, rest: dict[str, Any]) -> tuple[str, Subscription]:
        input = json.loads(turn.input or "null")
        given = input.get("custom_inputs") if isinstance(input, dict) else None
        if self._agent != turn.agent or rest.get("custom_inputs", given) != given:
            raise invalid("A turn is tried again with the same agent and body. To change them, send a new message.")
        id = invocation_id(PROTOCOL, "retry", turn.id)
        return str(id), await self._turns.retry(id, turn.id)

    def _stream(
        self, answer: Answer, turn_id: str, answers: dict[str, Any], subscription: Subscription, continues: bool = False
    ) -> MessageStream:
        chunks = Chunks(answer, self._version)
        if continues:
            chunks.news()  # the client has all of that
        return MessageStream(self._invocations, subscription, answer.begin(turn_id, answers), chunks, continues)


def _answers_in(body: ChatRequest) -> dict[str, Any]:
    given = body.resume if isinstance(body.resume, list) else [body.resume] if body.resume else []
    if answers := approvals_in(body.messages[-1]) | {each.interrupt_id: each.value for each in given}:
        return answers
    raise _runs_its_own_tools()


def _is_repeat(turn: Invocation, answers: dict[str, Any], message: UIMessage) -> bool:
    """Equal answers are new ones if the turn refused them, or if the client has seen it complete and ask again."""
    if answers_of(turn) != answers or (turn.status == "failed" and turn.http_status in _REFUSED):
        return False
    metadata = message.get("metadata")
    seen = (metadata.get("invocationId"), metadata.get("status")) if isinstance(metadata, dict) else None
    return seen != (turn.id, "completed")


def _refuse_outputs(message: UIMessage, answer: Answer, is_repeat: bool) -> None:
    waiting = {tool.id for tool in answer.tools() if tool.state == "approval-requested"}
    given = (part.get("toolCallId") for part in message["parts"] if part.get("state") == "output-available")
    if not is_repeat and any(isinstance(id, str) and id in waiting for id in given):
        raise _runs_its_own_tools()


def _runs_its_own_tools() -> AgentError:
    return invalid(
        "The last message must be a user's, or answer a question. "
        "The agent runs its tools itself, and takes no tool's output from the page."
    )


def _moved_on() -> AgentError:
    return AgentError("STALE_INTERRUPT", "Only the questions of a chat's last message can be answered.", 409)
