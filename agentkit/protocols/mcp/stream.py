"""One tool call's stream. It follows a turn and, if the client's user answers that turn's form, the next."""

import asyncio
import logging
from typing import Any
from uuid import UUID

from litestar.types import Receive, Scope, Send
from mcp import types
from mcp.types.version import KNOWN_PROTOCOL_VERSIONS
from pydantic import Field

from agentkit.api.sse import KEEP_ALIVE_SECONDS, EventStream
from agentkit.errors import AgentError
from agentkit.protocols.fold import Ending, Fold, Question
from agentkit.protocols.mcp.peers import is_modern
from agentkit.protocols.mcp.questions import Form, OpenQuestion, answering_turn, open_questions
from agentkit.protocols.mcp.results import Progress, turn_result
from agentkit.protocols.mcp.wire import Token, dumped, encoded, result_for
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations
from agentkit.store.errors import StoreError
from agentkit.store.records import Event, Invocation

log = logging.getLogger("agentkit")

ANSWERS_TAG = "mcp.answers"
"""On a turn that answers questions."""

_RETRY_MILLISECONDS = 2000  # the official client tries twice
_FIRST_WITH_EMPTY_EVENTS = "2025-11-25"
_POLL_SECONDS = 0.5
_SECONDS_FOR_A_FORM = 900


class Place(Token):
    """An event's id. It has all that another replica needs to go on from there."""

    turn: UUID
    version: str = Field(pattern=f"^({'|'.join(KNOWN_PROTOCOL_VERSIONS)})$")
    request_id: types.RequestId
    progress_token: types.ProgressToken | None = None
    has_forms: bool = False
    model_approves: bool = False
    closing_cancels: bool = False
    after: int = 0
    """The last of the turn's events that the client has been told of."""
    earlier_events: int = 0
    """Those of the call's earlier turns, so that its progress only grows."""
    form_is_out: bool = False


class CallStream(EventStream):
    """If it ends without a result, as when the server leaves, the client resumes it or reports a lost connection."""

    def __init__(self, invocations: Invocations, conversations: Conversations, turn: Invocation, place: Place) -> None:
        is_primed = place.version >= _FIRST_WITH_EMPTY_EVENTS  # older clients take an empty event for bad JSON
        opening = f"id: {place.packed()}\nretry: {_RETRY_MILLISECONDS}\ndata: \n\n" if is_primed else ": open\n\n"
        super().__init__(invocations, invocations.follow(turn, after=0), opening=opening.encode())
        self._conversations = conversations
        self._place = place
        self._has_left = False
        self._begin(turn)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watching() -> Any:
            message = await receive()
            if message["type"] == "http.disconnect":
                self._has_left = True
                self._subscription.close()
            return message

        await super().__call__(scope, watching, send)
        if self._has_left and self._place.closing_cancels and not self._progress.ending:
            try:
                await self._invocations.cancel(self._turn, ())
            except (AgentError, StoreError) as error:
                log.warning("An MCP client has left, but its invocation %s was not cancelled: %s", self._turn.id, error)

    def _begin(self, turn: Invocation) -> None:
        self._turn = turn
        self._progress = Progress()
        self._fold = Fold(self._progress)
        self._seconds_waited = 0.0

    async def _read(self) -> tuple[bytes, bool]:
        if ending := self._progress.ending:
            try:
                return await self._conclude(ending)
            except StoreError:
                return b"", True
        if (events := await self._subscription.read()) is None:
            return b"", True
        return b"".join(map(self._hear, events)), False

    def _hear(self, event: Event) -> bytes:
        self._fold.hear([event])
        place, note = self._place, self._progress.take_note()
        if event.id <= place.after:
            return b""
        place.after = event.id
        if note is None or place.progress_token is None or event.is_final:
            return b""
        params = {"progressToken": place.progress_token, "progress": place.earlier_events + event.id, "message": note}
        return self._frame({"method": "notifications/progress", "params": params})

    async def _conclude(self, ending: Ending) -> tuple[bytes, bool]:
        place = self._place
        if place.form_is_out and await self._wait_for_form():
            return b"", self._subscription.closed or self._has_left
        questions = await self._questions(ending)
        if ending.status == "completed" and questions and place.has_forms and not place.form_is_out:
            if await self._follow_answers():  # the call is a repeated one
                return b"", self._has_left
            if for_user := list(filter(self._is_for_user, questions)):
                return self._ask(for_user)
        return self._reply(turn_result(place.version, self._turn, ending, questions))

    async def _questions(self, ending: Ending) -> list[OpenQuestion]:
        """After an answer they include those that it has left open, which the calling model may never have seen."""
        turn, asked = self._turn, [part for part in ending.parts if isinstance(part, Question)]
        has_answered = ANSWERS_TAG in turn.metadata
        stored = {}
        if turn.session_id and (asked or has_answered):
            stored = await open_questions(self._conversations, turn.session_id, turn.agent)
        own = {each.id: stored.get(each.id) or OpenQuestion(each.id, each.value) for each in asked}
        return list((own | stored if has_answered else own).values())

    def _is_for_user(self, question: OpenQuestion) -> bool:
        if question.is_approval:
            return not self._place.model_approves and (self._invocations.by_operator or not question.approver)
        # In the older revisions a reply may reach another replica, which can tell this one only by starting a turn.
        # A form that is dismissed rejects an approval, but would leave any other question with no turn to start.
        return isinstance(question.value, str) and is_modern(self._place.version)

    def _ask(self, questions: list[OpenQuestion]) -> tuple[bytes, bool]:
        place = self._place
        form = Form.of(place.turn, questions)
        request = form.request(questions)
        if is_modern(place.version):
            result = types.InputRequiredResult(input_requests={form.key: request}, request_state=form.packed())
            return self._reply(result_for(place.version, "tools/call", result))
        place.form_is_out = True
        return self._frame({"id": form.packed(), **dumped(request)}), False

    async def _wait_for_form(self) -> bool:
        """Returns in time for a keep-alive, and with false once the user has had long enough."""
        for _ in range(int(KEEP_ALIVE_SECONDS / _POLL_SECONDS)):
            if self._subscription.closed or await self._follow_answers():
                return True
            await asyncio.sleep(_POLL_SECONDS)
        self._seconds_waited += KEEP_ALIVE_SECONDS
        return self._seconds_waited < _SECONDS_FOR_A_FORM

    async def _follow_answers(self) -> bool:
        place = self._place
        if (turn := await self._invocations.look_up(answering_turn(place.turn))) is None:
            return False
        self._unsubscribe()
        self._subscription = self._invocations.follow(turn, after=0)
        place.earlier_events += place.after
        place.turn, place.after, place.form_is_out = UUID(turn.id), 0, False
        self._begin(turn)
        return True

    def _reply(self, result: dict[str, Any]) -> tuple[bytes, bool]:
        return self._frame({"id": self._place.request_id, "result": result}), True

    def _frame(self, message: dict[str, Any]) -> bytes:
        return b"id: %b\nevent: message\ndata: %b\n\n" % (self._place.packed().encode(), encoded(message))
