"""Long-term memory."""

import asyncio

import pytest

pytestmark = pytest.mark.anyio

FACTS = [
    "Allergic to peanuts",
    "Flies to Zürich and likes window seats",
    "Likes CAFÉ au lait",
    "我喜欢绿茶",
    "Живёт в Москве",
]


def contents(memories):
    return [memory.content for memory in memories]


async def test_a_memory_is_added_changed_listed_and_deleted(client):
    first, second = [await client.memories.add("a", content) for content in ("Likes tea", "Has a dog")]
    assert await client.memories.add("a", "Likes tea") == first
    changed = await client.memories.update("a", first.id, "Likes coffee")
    assert changed.updated_at > changed.created_at == first.created_at
    assert await client.memories.list("a") == [second, changed]
    assert (await client.memories.search("a", "tea"), await client.memories.search("a", "coffee")) == ([], [changed])
    assert [await client.memories.delete("a", id) for id in (second.id, second.id, "nonsense")] == [True, False, False]
    assert await client.memories.list("a") == [changed]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("Which seat does the user like?", [1, 2]),
        ("peanut", [0]),
        ("cafe zurich lait", [2, 1]),
        ("茶", [3]),
        ("москве", [4]),
        ("it's & (peanuts | !\\ ':*", [0]),
        ("the", []),
        ("", []),
    ],
)
async def test_search_ranks_by_shared_words(client, query, found):
    for fact in FACTS:
        await client.memories.add("a", fact)
    assert contents(await client.memories.search("a", query)) == [FACTS[index] for index in found]


async def test_neither_another_owner_nor_another_actor_reaches_a_memory(client, stranger):
    memory = await client.memories.add("a", "Likes tea")
    for memories, actor in [(stranger.memories, "a"), (client.memories, "b"), (client.memories, "")]:
        assert (await memories.list(actor), await memories.search(actor, "tea")) == ([], [])
        assert (await memories.update(actor, memory.id, "x"), await memories.delete(actor, memory.id)) == (None, False)
    assert await client.memories.list("a") == [memory]


@pytest.mark.parametrize("content", ["", "a\0", "x" * 20_001, None])
async def test_content_that_cannot_be_stored_is_refused(client, content):
    with pytest.raises(ValueError, match="content must be text of 1 to 20,000 characters"):
        await client.memories.add("a", content)


async def test_the_same_content_added_at_once_is_stored_once(client):
    await asyncio.gather(*(client.memories.add("a", f"Fact {number // 2}") for number in range(40)))
    assert len(await client.memories.list("a")) == 20
