"""The way in to both stores."""

from typing import Any

from agentkit.context import InvocationContext
from agentkit.memory import erasure
from agentkit.memory.access import Access, OwnConnections, checked_text
from agentkit.memory.memories import Memories
from agentkit.memory.search.vectors import Embed
from agentkit.memory.sessions import Sessions
from agentkit.settings import Settings


class AgentKitClient:
    """One owner's `sessions` and `memories`.

    In a handler, `AgentKitClient(context)` uses the caller's owner and the server's connections, and can write only
    while its attempt is the active one. Elsewhere, give the owner and any settings, and close it with `async with`.

    With `embed`, a sync or async function from a list of texts to their vectors, memories are found by meaning too.
    """

    def __init__(
        self,
        context: InvocationContext | None = None,
        *,
        owner: str | None = None,
        embed: Embed | None = None,
        **settings: Any,
    ) -> None:
        if not (embed is None or callable(embed)):
            raise TypeError(f"embed must be a function from a list of texts to their vectors, not {embed!r:.80}")
        self._access: Access
        if context is None:
            owner = checked_text("" if owner is None else owner, "owner", shortest=0)
            self._access = OwnConnections(Settings(**settings))
        elif not isinstance(context, InvocationContext) or owner is not None or settings:
            raise TypeError("give either a handler's context, or owner= and settings such as database_url=")
        else:
            owner, self._access = context.owner, context._attempt
        self._owner = owner
        self.sessions = Sessions(self._access, owner)
        self.memories = Memories(self._access, owner, embed)

    async def erase(self) -> None:
        """Stops this owner's work, and deletes all that both schemas hold of it. It cannot be undone."""
        await erasure.erase(self._access, self._owner)

    async def __aenter__(self) -> "AgentKitClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if isinstance(self._access, OwnConnections):
            await self._access.close()
