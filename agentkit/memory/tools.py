"""Long-term memory as plain functions for a model to call. Their docstrings are what it reads."""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps

from agentkit.context import InvocationContext
from agentkit.memory.client import AgentKitClient
from agentkit.memory.memories import Memory
from agentkit.memory.search.vectors import Embed

Function = Callable[..., Awaitable[str]]

_MOST_LISTED = 50
_UNKNOWN_ID = "There is no memory with that id."


def memory_functions(context: InvocationContext, actor: str, embed: Embed | None = None) -> list[Function]:
    """The owner and the actor are fixed here, so nothing that the model says can reach another's memories."""
    memories = AgentKitClient(context, embed=embed).memories

    async def save_memory(content: str) -> str:
        """Remember one lasting fact about the user, for later conversations."""
        return f"Saved with the id {(await memories.add(actor, content)).id}."

    async def search_memory(query: str) -> str:
        """Find what you remember about the user, by keywords."""
        return _shown(await memories.search(actor, query))

    async def list_memories() -> str:
        """List what you have most recently remembered about the user."""
        return _shown(await memories.list(actor, _MOST_LISTED))

    async def update_memory(id: str, content: str) -> str:
        """Replace the content of a memory that is no longer right."""
        return "Updated." if await memories.update(actor, id, content) else _UNKNOWN_ID

    async def delete_memory(id: str) -> str:
        """Forget a memory."""
        return "Deleted." if await memories.delete(actor, id) else _UNKNOWN_ID

    functions: list[Function] = [save_memory, search_memory, list_memories, update_memory, delete_memory]
    return [_telling_refusals(function) for function in functions]


def _shown(found: Sequence[Memory]) -> str:
    listed = [{"id": memory.id, "content": memory.content} for memory in found]
    return json.dumps(listed, ensure_ascii=False) if listed else "Nothing was found."


def _telling_refusals(function: Function) -> Function:
    """The model can put a bad argument right, so it must not fail the turn."""

    @wraps(function)
    async def call(*args: str, **kwargs: str) -> str:
        try:
            return await function(*args, **kwargs)
        except ValueError as error:
            return f"Refused: {error}."

    return call
