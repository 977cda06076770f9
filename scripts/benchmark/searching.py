"""What a search of one actor's memories costs, apart from the embedding model's own time."""

import asyncio
import random
import statistics
import time
from collections.abc import Iterator

from agentkit import AgentKitClient
from agentkit.memory.memories import Memories

from .figures import Figure
from .rig import Rig

DIMENSIONS = 384
AT_ONCE = 50
# Every memory has a word of the query, so each is a candidate. Only the first has the rare one.
ENGLISH = ("The user likes bees", "The user likes item {} and ordered it again on Friday", "Does the user like bees?")
KOREAN = ("사용자는 커피를 좋아합니다", "사용자는 {}번 상품을 금요일에 다시 주문했습니다", "사용자 커피")
CASES = {
    "English words": (ENGLISH, False),
    "Korean words": (KOREAN, False),
    "English words and meaning": (ENGLISH, True),
}


def search(rig: Rig) -> Iterator[Figure]:
    for name, (texts, by_meaning) in CASES.items():
        for count in map(rig.scaled, (100, 1_000, 10_000)):
            with rig.database() as url:
                yield asyncio.run(_measure(rig, url, f"search of {count:,} by {name}", count, texts, by_meaning))


async def _measure(rig: Rig, url: str, label: str, count: int, texts: tuple[str, str, str], by_meaning: bool) -> Figure:
    sought, other, query = texts
    async with AgentKitClient(database_url=url, embed=_embed if by_meaning else None) as client:
        contents = [sought, *map(other.format, range(count - 1))]
        for start in range(0, count, AT_ONCE):
            await asyncio.gather(*(client.memories.add("a", each) for each in contents[start : start + AT_ONCE]))
        runs = [await _time_search(client.memories, query, sought) for _ in range(5 * rig.runs)]
    seconds, pause = map(statistics.median, zip(*runs, strict=True))
    return Figure(label, 1000 * seconds, "ms", detail=f"longest pause of the event loop: {1000 * pause:.1f} ms")


async def _time_search(memories: Memories, query: str, sought: str) -> tuple[float, float]:
    """Its time, and the longest that the event loop was late meanwhile."""
    started, pause = time.perf_counter(), 0.0
    searching = asyncio.create_task(memories.search("a", query))
    while not searching.done():
        before = time.perf_counter()
        await asyncio.wait([searching], timeout=0.001)
        pause = max(pause, time.perf_counter() - before - 0.001)
    seconds = time.perf_counter() - started
    assert sought in [memory.content for memory in searching.result()]
    return seconds, pause


def _embed(texts: list[str]) -> list[list[int]]:
    """Vectors with no meaning, which cost the same to search as a model's."""
    return [[byte - 128 for byte in random.Random(text).randbytes(DIMENSIONS)] for text in texts]
