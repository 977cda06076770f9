"""Gives the items that were added to a conversation to one turn.

Storing the turn and removing the items are two commits. So a request first reserves the items under a name, which it
also puts on its invocation. Anyone can then tell whether they were used, and finish for a server that has died.
"""

import asyncio
import json
import logging
import secrets
from uuid import UUID, uuid4

from agentkit.protocols.responses.items import Item
from agentkit.protocols.responses.parameters import OWN_TAGS
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations
from agentkit.store.errors import StoreError

log = logging.getLogger("agentkit")

RESERVATION_TAG = f"{OWN_TAGS}reservation"

_SECONDS_BETWEEN_LOOKS = 0.1


class Reservation:
    def __init__(self, invocations: Invocations, conversations: Conversations, session_id: str, id: UUID) -> None:
        self.name = f"{id} {secrets.token_hex(8)}"
        """The invocation's id is not enough, since a repeated request has that of a turn which is stored already."""
        self._invocations = invocations
        self._conversations = conversations
        self._session_id = session_id

    async def take(self) -> list[Item]:
        """Waits for any request that has reserved them first, so that no turn runs ahead of the items."""
        while (reserved := await self._conversations.reserve_additions(self._session_id, self.name)).name != self.name:
            if (is_used := await _is_used(self._invocations, reserved.name)) or reserved.has_lapsed:
                await self._conversations.end_reservation(self._session_id, reserved.name, is_used)
            else:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return [json.loads(item) for item in reserved.items]

    async def end(self) -> None:
        """Call it once the turn is stored, or is sure never to be."""
        try:
            is_used = await _is_used(self._invocations, self.name)
            await self._conversations.end_reservation(self._session_id, self.name, is_used)
        except StoreError as error:  # the turn may be stored, so its request must not fail
            log.warning("A conversation's added items stay reserved until its next turn: %s", error)


async def unused_items(invocations: Invocations, conversations: Conversations, session_id: str) -> dict[str, Item]:
    """By id, oldest first. Those of a stored turn are left out, even if its server has not got to remove them."""
    items = (await conversations.read_additions(session_id)).items
    used = {name for name in {name for _, _, name in items} if name and await _is_used(invocations, name)}
    return {id: json.loads(item) for id, item, name in items if name not in used}


async def drop_if_unused(invocations: Invocations, conversations: Conversations, session_id: str, item_id: str) -> bool:
    """Returns whether it was. It reserves the items as a request does, since one that has them may store its turn."""
    reservation = Reservation(invocations, conversations, session_id, uuid4())
    try:
        await reservation.take()
        return await conversations.drop_additions(session_id, [item_id])
    finally:
        await reservation.end()


async def _is_used(invocations: Invocations, name: str) -> bool:
    invocation = await invocations.look_up(UUID(name.partition(" ")[0]))
    return invocation is not None and invocation.metadata.get(RESERVATION_TAG) == name
