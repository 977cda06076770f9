"""The SDK's `Session` protocol on the session store."""

from typing import Any

from agents import SessionSettings, TResponseInputItem

from agentkit.context import InvocationContext
from agentkit.memory.client import AgentKitClient

CLOSING = "-final"
"""Ends the id of a message that repeats a run's final output. It is in the transcript for people, not for the model."""


def for_the_model(transcript: list[Any]) -> list[Any]:
    return [item for item in transcript if not (isinstance(item, dict) and _is_closing(item))]


def _is_closing(item: dict[str, Any]) -> bool:
    return item.keys() == {"id", "role", "content"} and str(item["id"]).endswith(CLOSING)


class Session:
    """For `Runner.run(..., session=Session(context))`. Outside a handler, give an `AgentKitClient` and a session id."""

    def __init__(
        self,
        source: InvocationContext | AgentKitClient,
        session_id: str | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        if isinstance(source, InvocationContext):
            session_id = session_id or source.session_id
            source = AgentKitClient(source)
        if session_id is None:
            raise ValueError("a Session needs a session_id: send one with the request, or give one here")
        self.session_id = session_id
        self.session_settings = session_settings
        self._sessions = source.sessions

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        return for_the_model(await self._sessions.list(self.session_id, None if limit is None else max(limit, 0)))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await self._sessions.append(self.session_id, items)

    async def pop_item(self) -> TResponseInputItem | None:
        item: TResponseInputItem | None = await self._sessions.pop(self.session_id)
        return item

    async def clear_session(self) -> None:
        await self._sessions.clear(self.session_id)
