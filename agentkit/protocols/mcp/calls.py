"""Starts, resumes and cancels the turns behind one client's tool calls."""

import asyncio
import json
from typing import Any, Literal
from uuid import UUID, uuid4

from mcp import types
from pydantic import BaseModel, Field

from agentkit.api import parsing
from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.parsing import AnyRequest
from agentkit.chat.convention import ChatInput
from agentkit.protocols.answers import resume_of
from agentkit.protocols.mcp.peers import SESSION_HEADER, Peer, is_modern
from agentkit.protocols.mcp.questions import Form, answering_turn, lately_asked, open_questions, refuse_approvals
from agentkit.protocols.mcp.stream import ANSWERS_TAG, CallStream, Place
from agentkit.protocols.mcp.tools import Answer, Arguments, agent_behind
from agentkit.protocols.mcp.wire import RpcError, well_formed
from agentkit.protocols.turns import Turns, invocation_id
from agentkit.store.records import Invocation

_KEY = "agentkit/id"
_LONGEST_ID = 256
_CARRIED_OVER = ChatInput.model_fields.keys() - {"messages", "resume"}
_CANCEL_DELAYS = (0, 0.05, 0.2, 0.75)


class Query(BaseModel):
    approver: Literal["model"] | None = Field(None, description="Lets a tool call's arguments approve the agent's.")


class Calls:
    """For one request."""

    def __init__(self, request: AnyRequest) -> None:
        self.invocations = invocations_of(request)
        self.invocations.reaches_private = False  # even with an operator's token, it is a model that chooses
        self._conversations = conversations_of(request)
        self._model_approves = parsing.read_query(request, Query).approver == "model"

    async def call(self, peer: Peer, request_id: types.RequestId, params: types.CallToolRequestParams) -> CallStream:
        agent, meta = agent_behind(params.name, self.invocations), dict[str, Any](params.meta or {})
        key, token, has_forms = meta.get(_KEY), meta.get("progress_token"), peer.has_forms
        _require_fit_for_event_ids(request_id, token)
        if params.request_state is None:
            if params.input_responses:
                raise RpcError(types.INVALID_PARAMS, "Send inputResponses with the requestState that asked for them.")
            id = _id_of_key(key) if key is not None else _id_of_request(peer, request_id)
            turn = await self._start(id, agent, parsing.validate(Arguments, params.arguments or {}))
        else:
            form = Form.unpack(params.request_state, "requestState")
            turn, filled = await self.invocations.find(form.asked_by), (params.input_responses or {}).get(form.key)
            if (turn.agent or None) != agent:
                raise RpcError(types.INVALID_PARAMS, "The requestState is that of a call to another tool.")
            turn = await self.answer(form, filled) if filled else turn
            has_forms &= not (filled and turn.id == str(form.asked_by))  # a dismissed form is not shown again
        place = Place(
            turn=UUID(turn.id),
            version=peer.version,
            request_id=request_id,
            progress_token=token,
            has_forms=has_forms,
            model_approves=self._model_approves,
            closing_cancels=is_modern(peer.version) and key is None,
        )
        return CallStream(self.invocations, self._conversations, turn, place)

    async def resume(self, last_event_id: str) -> CallStream:
        place = Place.unpack(last_event_id, "Last-Event-ID")
        # A 404 would tell the client that its session has ended.
        if (turn := await self.invocations.look_up(place.turn)) is None:
            raise RpcError(types.INVALID_PARAMS, "There is no call with that Last-Event-ID.")
        return CallStream(self.invocations, self._conversations, turn, place)

    async def answer(self, form: Form, filled: object) -> Invocation:
        """Returns the turn that takes the answers or, if there are none, the one that asked."""
        asking = await self.invocations.find(form.asked_by, ["input"])
        if not (answers := form.answers(filled)):
            return asking
        earlier = json.loads(asking.input or "null")
        rest = {name: earlier[name] for name in earlier if name in _CARRIED_OVER} if isinstance(earlier, dict) else {}
        return await self._run(answering_turn(form.asked_by), asking.agent, asking.session_id, rest, answers)

    async def cancel(self, peer: Peer, request_id: types.RequestId) -> None:
        if peer.session is None:
            raise RpcError(types.INVALID_REQUEST, f"Without {SESSION_HEADER}, a request's id names no call.")
        for delay in _CANCEL_DELAYS:  # the call comes by another connection, which this one may have overtaken
            await asyncio.sleep(delay)
            if turn := await self.invocations.look_up(_id_of_request(peer, request_id)):
                break
        while turn:
            await self.invocations.cancel(turn, ())
            turn = await self.invocations.look_up(answering_turn(UUID(turn.id)))

    async def _start(self, id: UUID, agent: str | None, arguments: Arguments) -> Invocation:
        input, session_id, answers = _input_of(arguments), arguments.session_id or str(id), arguments.answers
        if answers and not self._model_approves and not await self.invocations.look_up(id):
            questions = await open_questions(self._conversations, session_id, agent)
            if any(answer.id not in questions for answer in answers):
                questions = await lately_asked(self.invocations, session_id, agent) | questions
            refuse_approvals(answers, questions)
        return await self._run(id, agent, session_id, input, answers)

    async def _run(
        self, id: UUID, agent: str | None, session_id: str | None, input: Any, answers: list[Answer]
    ) -> Invocation:
        if answers:
            resume = [{"interrupt_id": each.id, "value": each.value} for each in answers]
            input = {**input, "resume": resume_of(resume)}
        turns = Turns("mcp", self.invocations, self._conversations, session_id, agent)
        self.invocations.unsubscribe(await turns.start(id, input, {ANSWERS_TAG: "true"} if answers else None))
        return await self.invocations.find(id)


def _require_fit_for_event_ids(request_id: types.RequestId, token: object) -> None:
    """Otherwise the turn would start, and its stream then fail."""
    if any(len(text) > _LONGEST_ID or text != well_formed(text) for text in (str(request_id), str(token))):
        problem = f"An id or a progress token has at most {_LONGEST_ID} characters, and no lone surrogate."
        raise RpcError(types.INVALID_REQUEST, problem)


def _input_of(arguments: Arguments) -> Any:
    """With answers, it is the object that they join."""
    match arguments.input:
        case {"resume": {"interrupt_id": _} | [{"interrupt_id": _}, *_]}:
            raise parsing.invalid("input: send answers to questions in answers, not in resume.")
    if arguments.answers:
        if arguments.session_id is None:
            raise parsing.invalid("answers: send the session_id of the result that asked.")
        if arguments.message is not None or not isinstance(arguments.input, dict | None):
            raise parsing.invalid("answers: send them without a message.")
        return arguments.input or {}
    if (arguments.message is None) == (arguments.input is None):
        raise parsing.invalid("Send one of message, input and answers.")
    return arguments.message or arguments.input


def _id_of_key(key: object) -> UUID:
    if not (isinstance(key, str) and key.strip()):
        raise parsing.invalid(f"_meta: {_KEY} must be text that is not blank.")
    try:
        return UUID(key)
    except ValueError:
        return invocation_id("mcp", "key", key)


def _id_of_request(peer: Peer, request_id: types.RequestId) -> UUID:
    """Every client counts its requests from the same start, so only a session makes an id mean one call."""
    return invocation_id("mcp", "request", peer.session, json.dumps(request_id)) if peer.session else uuid4()
