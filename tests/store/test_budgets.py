import asyncio

import pytest

from agentkit.store.budgets import Budget, Hold

pytestmark = pytest.mark.anyio


async def test_owners_take_turns_however_long_ones_line_is():
    budget, served = Budget(1), []

    async def use(owner):
        hold = Hold(budget, owner)
        await hold.take(1)
        served.append(owner)
        await asyncio.sleep(0)
        hold.release()

    await asyncio.gather(*map(use, "aaaaabbc"))
    assert "".join(served) == "aabcabaa"


async def test_a_large_need_is_not_overtaken_by_small_ones():
    budget = Budget(4)
    small, large = Hold(budget, "a"), Hold(budget, "b")
    await small.take(1)
    waiting = asyncio.create_task(large.take(99))
    await asyncio.sleep(0)
    assert not Hold(budget, "c").try_take(1)
    small.release()
    await waiting
    assert large.amount == 4


@pytest.mark.parametrize("granted", [False, True])
async def test_one_who_stops_waiting_takes_nothing_along(granted):
    budget = Budget(2)
    first = Hold(budget, "a")
    await first.take(1)
    waiting = asyncio.create_task(Hold(budget, "b").take(2))
    await asyncio.sleep(0)
    if granted:
        first.release()
    waiting.cancel()
    await asyncio.wait([waiting])
    first.release()
    assert Hold(budget, "c").try_take(2)
