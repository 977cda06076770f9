"""Threads that LangGraph's Postgres checkpointer wrote, as it did in format 1, and what they are converted to."""

import pytest

pytest.importorskip("langgraph", reason="LangChain needs Python 3.11")

import sys
from random import Random

import msgspec
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph

from agentkit.langgraph.format_1 import convert
from agentkit.langgraph.saver import TURN, Saver
from agentkit.store.memory import Format1Checkpoint
from tests.frameworks.shapes import ORDERS
from tests.frameworks.test_saver import THREAD, Table, Twins

pytestmark = pytest.mark.anyio


class OldSaver(AsyncPostgresSaver):
    turn = "0"

    async def aput(self, config, *rest):
        return await super().aput({**config, "metadata": {TURN: self.turn}}, *rest)

    def ended_state(self):
        return None

    async def read(self):
        """What the first turn after the upgrade is sent."""
        return (await (await self.conn.execute("select read_format_1_thread('thread')::text as it")).fetchone())["it"]

    async def convert_into(self, table):
        table.archive = convert(msgspec.json.decode(await self.read(), type=list[Format1Checkpoint]))
        table.save()
        table.reload()


@pytest.fixture
async def old(shared_url):
    async with OldSaver.from_conn_string(shared_url) as saver:
        await saver.conn.execute("set search_path = agentkit_memory")
        await saver.setup()
        await saver.adelete_thread("thread")
        yield saver


class Upgraded(Twins):
    """Takes its turns on the old saver until `upgrade`."""

    def __init__(self, shape, old):
        super().__init__(shape, Table())
        self._old = old

    async def upgrade(self):
        await self._old.convert_into(self.table)
        self._old = None

    def _saver(self):
        if self._old is None:
            return super()._saver()
        self._old.turn = str(self._turns)
        return self._old


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", ["add_messages", "deltas", "frequent snapshots"])
async def test_a_thread_goes_on_after_its_conversion_as_it_would_have(old, shape, seed):
    random, twins = Random(f"{shape} {seed}"), Upgraded(shape, old)

    await twins.say("say tally recall")
    for turn in range(7):
        if turn == 4:
            await twins.upgrade()
        if twins.state.interrupts and random.random() < 0.8:
            await twins.answer(twins.state.interrupts[0].value)
        else:
            await twins.say(" ".join(random.choices(ORDERS, k=3)))


@pytest.mark.parametrize("shape", ["deltas", "frequent snapshots"])
async def test_a_large_value_is_not_read_again_for_each_checkpoint_behind_a_delta_channel(old, shape):
    twins = Upgraded(shape, old)
    await twins.say("write write write tally")
    for _ in range(6):
        await twins.say("say say")

    sent = msgspec.json.decode(await old.read(), type=list[Format1Checkpoint])
    assert len(sent) > 10
    assert sum(name == "files" for each in sent for name, _, _ in each.blobs) == 2
    await twins.upgrade()
    await twins.say("say tally")


async def test_a_float_that_jsonb_spelled_as_a_huge_integer_is_converted(old):
    class State(MessagesState):
        lowest: float

    graph = StateGraph(State).add_node("begin", lambda state: {"lowest": sys.float_info.max})
    graph, table = graph.add_edge(START, "begin"), Table()
    await graph.compile(old).ainvoke({"messages": [HumanMessage("hi")]}, THREAD)

    await old.convert_into(table)

    state = await graph.compile(Saver(table, "turn", "thread")).aget_state(THREAD)
    assert state.values["lowest"] == sys.float_info.max
