"""Turns a request into an invocation: finds the session that it goes on with, and what is new in its input."""

import asyncio
import hashlib
import json
from typing import Any
from uuid import UUID

import msgspec

from agentkit.api import parsing
from agentkit.chat.convention import Message
from agentkit.chat.repeats import new_messages
from agentkit.errors import AgentError
from agentkit.protocols.responses import names, turns
from agentkit.protocols.responses.errors import BadParameter, FinalError
from agentkit.protocols.responses.items import ORIGIN, Item
from agentkit.protocols.responses.parameters import Parameters
from agentkit.protocols.responses.reading import Reader
from agentkit.protocols.responses.reserving import RESERVATION_TAG, Reservation
from agentkit.protocols.responses.translation import ASKED_TAG, BACKGROUND_TAG, DIGEST_TAG, PREVIOUS_TAG
from agentkit.service.conversations import Conversations
from agentkit.store.errors import Unavailable
from agentkit.store.records import Invocation, Request, Selection

_LATER_TURNS = 100


class Start:
    def __init__(self, reader: Reader, conversations: Conversations, key: str | None, tags: dict[str, str]) -> None:
        self.id = names.new_invocation_id(key)
        self._reader = reader
        self._invocations = reader.invocations
        self._conversations = conversations
        self._has_key = bool(key)
        self._tags = tags
        self._session_id: str | None = None
        self._reservation: Reservation | None = None

    async def accept(self, parameters: Parameters) -> int:
        """Returns the invocation's key."""
        try:
            return await self._accept(parameters)
        except asyncio.CancelledError:
            self._reservation = None  # the turn may still be stored
            raise
        finally:
            if self._reservation:
                await self._reservation.end()

    async def _accept(self, parameters: Parameters) -> int:
        asked = await self._request(parameters)
        parameters.input = parameters.custom_inputs = None  # parsed, they may be large
        try:
            accepted = await self._invocations.accept(asked)
        except AgentError as error:
            if error.code != "ID_CONFLICT":
                raise
            return await self._earlier_key()
        except Unavailable:
            self._reservation = None  # the turn may still be stored
            if self._has_key:
                raise
            message = f"The database is unavailable, and {names.response_id(self.id)} may or may not have been stored."
            raise FinalError("UNAVAILABLE", f"{message} Retrieve it by that id to find out.", 503) from None
        return accepted.key

    async def _earlier_key(self) -> int:
        """What is new in a request changes as its session goes on. So a repeat is known by what the client sent."""
        earlier = await self._invocations.look_up(self.id)
        if not earlier or earlier.metadata.get(DIGEST_TAG) != self._tags[DIGEST_TAG]:
            raise FinalError("ID_CONFLICT", "That Idempotency-Key was already used for another request.", 409)
        return earlier.key

    async def _request(self, parameters: Parameters) -> Request:
        self._tags |= parameters.metadata
        if parameters.background:
            self._tags[BACKGROUND_TAG] = "true"
        self._session_id = await self._named_session(parameters)
        items, passed = turns.read_items(parameters.input), parameters.for_handler(self._invocations.settings)
        if self._has_key:
            sent = parsing.encode_input([items, passed, self._session_id])
            self._tags[DIGEST_TAG] = hashlib.sha256(json.dumps(json.loads(sent), sort_keys=True).encode()).hexdigest()
        agent = parameters.model if parameters.model and self._invocations.may_name(parameters.model) else None
        if answers := turns.answers_in(items):
            input = {**passed, **await self._resume(answers, parameters.custom_inputs or {})}
        else:
            input = {"messages": await self._messages(items, agent), **passed}
        return Request(
            id=self.id,
            owner=self._invocations.owner,
            # Every stored response gets a session, since a later request may continue from it.
            session_id=self._session_id or (names.conversation_id(self.id) if parameters.store else None),
            input=parsing.encode_input(input),
            metadata=self._tags,
            priority=0,
            timeout=self._invocations.settings.timeout,
            on_busy="enqueue",
            agent=agent or msgspec.UNSET,
        )

    async def _named_session(self, parameters: Parameters) -> str | None:
        session_id = parameters.conversation or parameters.context.conversation_id
        if parameters.previous_response_id is None:
            return session_id
        if session_id:
            raise BadParameter("previous_response_id", "cannot be given together with a conversation.")
        previous = names.invocation_id_in(parameters.previous_response_id)
        earlier = previous and await self._invocations.look_up(previous)
        if not (previous and earlier and earlier.session_id):
            raise _cannot_continue("previous_response_id")
        self._tags[PREVIOUS_TAG] = names.response_id(previous)
        return earlier.session_id

    async def _resume(self, answers: list[turns.Answer], custom_inputs: dict[str, Any]) -> dict[str, Any]:
        self._tags[ASKED_TAG] = names.response_id(answers[0].asked_by)
        asking = await self._invocations.look_up(answers[0].asked_by, ["output"])
        self._session_id = self._session_id or (asking.session_id if asking else None)
        if not self._session_id:
            raise _cannot_continue("input")
        return turns.resume_with(answers, asking.result if asking else None, custom_inputs)

    async def _messages(self, items: list[Item], agent: str | None) -> list[Message]:
        last = await self._last_response_in(items)
        session_id = self._session_id or await self._session_behind(items, last)
        if self._reader.takes_whole_histories and not agent:
            session_id = None  # so nothing is left out
        sketch, is_from_session = turns.sketch_of(items), bool(last and last.session_id == session_id)
        if session_id and (messages := await new_messages(self._conversations, session_id, sketch, is_from_session)):
            self._session_id = session_id
        elif not (messages := turns.messages_of(await self._reader.resolve(items))):
            raise BadParameter("input", "has no message.")
        return [*turns.messages_of(await self._added_items(items)), *messages]

    async def _added_items(self, items: list[Item]) -> list[Item]:
        """Those that were added to the conversation since its last turn, unless the request repeats them."""
        if not (self._session_id and self._invocations.settings.has_conversation_routes):
            return []
        if not (await self._conversations.read_additions(self._session_id)).items:
            return []
        self._reservation = Reservation(self._invocations, self._conversations, self._session_id, self.id)
        self._tags[RESERVATION_TAG] = self._reservation.name
        repeated = {str(item.get("id")) for item in items}
        return [item for item in await self._reservation.take() if item["id"] not in repeated]

    async def _last_response_in(self, items: list[Item]) -> Invocation | None:
        last = next((item for item in reversed(items) if turns.is_the_agents(item)), {})
        id = names.invocation_of_item(last.get(ORIGIN) or last.get("id"))
        return await self._invocations.look_up(id) if id else None

    async def _session_behind(self, items: list[Item], earlier: Invocation | None) -> str | None:
        """That of the response with which the history ends. None if the session has gone on, as after an edit."""
        if self._invocations.settings.responses_style == "mlflow" and not any(map(turns.is_reference, items)):
            return None
        if not (earlier and earlier.session_id):
            return None
        page = await self._invocations.list(Selection(earlier.session_id), (), None, _LATER_TURNS)
        later = (each for each in page.invocations if each.key > earlier.key and UUID(each.id) != self.id)
        return earlier.session_id if all(each.status in ("failed", "cancelled") for each in later) else None


def _cannot_continue(parameter: str) -> BadParameter:
    problem = "it names no earlier response that can be continued."
    return BadParameter(parameter, problem, "PREVIOUS_RESPONSE_NOT_FOUND")
