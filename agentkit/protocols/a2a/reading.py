"""Works out a task from what is stored, so that every replica sees the same."""

import json
from uuid import UUID

from a2a.utils.errors import TaskNotFoundError

from agentkit.protocols.a2a.progress import CANCEL_TAG, TASK_TAG, Progress, Turn, answers_of
from agentkit.protocols.fold.messages import is_chat_result
from agentkit.protocols.turns import PROTOCOL_TAG
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations, Subscription
from agentkit.store.functions import Part
from agentkit.store.records import Event, Invocation, Selection

PROTOCOL = "a2a"
PAYLOADS: tuple[Part, ...] = ("input", "output")

_PAGE = 1000


class Reader:
    """For one request to one agent, which is None for the application's own handlers."""

    def __init__(self, invocations: Invocations, conversations: Conversations, agent: str | None) -> None:
        self.invocations = invocations
        self.conversations = conversations
        self.agent = agent
        self._answered: dict[int, set[str]] = {}
        """By a turn's key, the questions that it answers. A listing would otherwise read it for each earlier task."""

    async def find(self, task_id: str, until: int | None = None) -> Progress:
        """With `until`, it is the task as the turn of that key has left it."""
        try:
            id = UUID(task_id.strip())
        except ValueError:
            raise _not_found() from None
        first = await self.invocations.look_up(id, PAYLOADS)
        if first is None or (first.agent or None) != self.agent or TASK_TAG in first.metadata:
            raise _not_found()
        return await self.trace(first, until)

    async def trace(self, first: Invocation, until: int | None = None, *, with_text: bool = True) -> Progress:
        """Without `with_text` it reads less, and only the state can be relied on."""
        progress = Progress()
        progress.add(await self._read_turn(first, with_text))
        seen: set[int] = set()
        still_open: set[str] | None = None
        # An answer may use a question up at any moment, so what is open counts only if no turn has come since.
        while progress.is_waiting and (later := [each for each in await self._after(first) if each.key not in seen]):
            for candidate in later:
                seen.add(candidate.key)
                if turn := await self._as_next(progress, candidate):
                    if progress.last.key == until:
                        return progress
                    if CANCEL_TAG in turn.metadata and not turn.finished_at:  # its server may have died in between
                        await self.withdraw_questions(progress)
                        turn = await self.invocations.cancel(turn, PAYLOADS)
                    progress.add(await self._read_turn(turn, with_text))
                if not progress.is_waiting:
                    return progress
            is_just_asked = later[-1].key == progress.last.key and progress.last.status == "completed"
            still_open = None if is_just_asked else await self._open_questions(progress)
        if still_open is not None:
            progress.keep_questions(still_open)
        return progress

    async def withdraw_questions(self, progress: Progress) -> None:
        if session_id := progress.first.session_id:
            await self.conversations.withdraw_interrupts(session_id, sorted(await self._askers(progress)))

    async def newest_beside(self, first: Invocation) -> list[Invocation]:
        """A cheap read that changes whenever a task that waits may have moved on."""
        return (await self.invocations.list(_beside(first), (), None, 1)).invocations

    async def catch_up(self, turn: Turn, subscription: Subscription, to_the_end: bool) -> None:
        """Ends the subscription."""
        try:
            while not turn.answer.ending and (to_the_end or turn.cursor < turn.invocation.last_event_id):
                if (events := await subscription.read()) is None:
                    raise self.invocations.why_cut_short()
                # Later events would not agree with the invocation as it was read.
                turn.hear([each for each in events if to_the_end or each.id <= turn.invocation.last_event_id])
        finally:
            self.invocations.unsubscribe(subscription)

    async def _read_turn(self, invocation: Invocation, with_text: bool) -> Turn:
        turn, result = Turn(invocation), invocation.result or "null"
        if with_text or (invocation.status == "completed" and not is_chat_result(json.loads(result))):
            subscription = self.invocations.follow(invocation, after=0)
            await self.catch_up(turn, subscription, to_the_end=invocation.finished_at is not None)
        elif invocation.status == "completed":  # a chat result alone decides which questions were asked
            turn.hear([Event(invocation.last_event_id, invocation.attempt, "run.completed", f'{{"output":{result}}}')])
        return turn

    async def _after(self, first: Invocation) -> list[Invocation]:
        """The later turns of its session, oldest first and without their payloads."""
        found: list[Invocation] = []
        from_key = None
        while True:
            page = await self.invocations.list(_beside(first), (), from_key, _PAGE)
            found += [each for each in page.invocations if each.key > first.key]
            if (from_key := page.next_key) is None or from_key <= first.key:
                return found[::-1]

    async def _as_next(self, progress: Progress, candidate: Invocation) -> Invocation | None:
        """It with its payloads, if it goes on with the task. An operator may well answer through another protocol."""
        is_ours = candidate.metadata.get(TASK_TAG) == progress.id
        if not is_ours and (
            candidate.metadata.get(PROTOCOL_TAG) == PROTOCOL or candidate.agent != progress.first.agent
        ):
            return None
        known = self._answered.get(candidate.key)
        if not is_ours and known is not None and known.isdisjoint(progress.questions):
            return None
        if (turn := await self.invocations.look_up(UUID(candidate.id), PAYLOADS)) is None:
            return None
        answered = self._answered[candidate.key] = {each["interrupt_id"] for each in answers_of(turn)}
        return turn if is_ours or not answered.isdisjoint(progress.questions) else None

    async def _open_questions(self, progress: Progress) -> set[str] | None:
        """Those that its own turns have asked. None if it has no session to keep a record of them."""
        if (session_id := progress.first.session_id) is None:
            return None
        askers = await self._askers(progress)
        asked = await self.conversations.open_interrupts(session_id)
        return {each.id for each in asked if each.invocation_id in askers}

    async def _askers(self, progress: Progress) -> set[str]:
        """Its turns and all their earlier tries, since an adapter records a retry's questions as the first try's."""
        askers = {turn.invocation.id for turn in progress.turns}
        for turn in progress.turns:
            tried: Invocation | None = turn.invocation
            while tried and tried.retry_of and tried.retry_of not in askers:
                askers.add(tried.retry_of)
                tried = await self.invocations.look_up(UUID(tried.retry_of))
        return askers


def _beside(first: Invocation) -> Selection:
    """The turns that may bear on a task."""
    return Selection(first.session_id, tags=() if first.session_id else [f"{TASK_TAG}:{first.id}"])


def _not_found() -> TaskNotFoundError:
    return TaskNotFoundError("This agent has no task of yours with that id.")
