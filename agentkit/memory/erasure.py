"""Erasing an owner from Python. It takes many short transactions, where SQL's `erase` takes one."""

from agentkit.memory.access import Access


async def erase(access: Access, owner: str) -> None:
    """The last transaction stops the owner's work and deletes whatever was stored meanwhile."""
    after: int | None = 0
    while after is not None:
        after = await access.erase_batch(owner, after)
