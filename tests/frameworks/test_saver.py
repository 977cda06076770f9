"""The checkpointer without a server: against LangGraph's conformance suite, and against its in-memory saver."""

import pytest

pytest.importorskip("langgraph", reason="LangChain needs Python 3.11")

import asyncio
import gc
import tracemalloc
from contextlib import suppress
from copy import deepcopy
from random import Random

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, StateSnapshot

from agentkit.langgraph.archive import Archive, Place
from agentkit.langgraph.saver import Saver
from tests.frameworks.shapes import DEFERRING, ORDERS, SHAPES, Run

pytestmark = pytest.mark.anyio

THREAD = {"configurable": {"thread_id": "thread"}}


class Table:
    """A keeper whose rows are in a dict. By chance it puts off a save, or forgets all but the rows after one."""

    is_suspending = False

    def __init__(self, random=None, *, prunes=True, reloads=0.0):
        self.rows, self.archive, self.can_undo = {}, Archive(), True
        self._random, self._prunes, self._reloads = random or Random(0), prunes, reloads

    def save(self):
        if self._prunes:
            self.archive.prune(can_undo=self.can_undo)
        added, dropped = self.archive.take_difference()
        for number in dropped:
            del self.rows[number]
        assert self.rows.keys().isdisjoint(dict(added)), "a row was changed"
        self.rows.update(added)
        assert self.archive.size == sum(map(len, self.rows.values()))
        if self._random.random() < self._reloads:
            self.reload()

    def reload(self):
        self.archive = Archive(self._random.sample(list(self.rows.items()), len(self.rows)))

    def save_soon(self):
        if self._random.random() < max(0.3, self._reloads):
            self.save()

    async def commit(self):
        self.save()
        await asyncio.sleep(0)

    def redact(self, text):
        return text


async def test_the_conformance_suite_passes_on_what_is_read_back_from_rows():
    @checkpointer_test(name="Saver")
    async def saver():
        yield Saver(Table(prunes=False, reloads=1), "turn", "thread")

    report = await validate(saver)

    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()


def outline(state):
    """All of a snapshot but its ids and times."""
    if not isinstance(state, StateSnapshot):
        return None
    tasks = [
        (task.name, bool(task.error), [each.value for each in task.interrupts], task.result, outline(task.state))
        for task in state.tasks
    ]
    return {"values": state.values, "next": state.next, "tasks": tasks}


class Twins:
    """Takes each turn on our saver and on LangGraph's, and requires that they agree."""

    def __init__(self, shape, table):
        self.table = table
        self.state = None
        self._graph, self._reference = SHAPES[shape], InMemorySaver()
        self._turns = 0

    async def say(self, text, is_broken=False):
        async def start(graph, state):
            if state.tasks:
                await graph.aupdate_state(THREAD, None, as_node=END)
            return {"messages": [HumanMessage(text, id=f"turn {self._turns}")]}

        await self._take_turn(start, is_broken)

    async def answer(self, question):
        async def resume(graph, state):
            [id] = [each.id for each in state.interrupts if each.value == question]
            return Command(resume={id: f"answer {self._turns}"})

        await self._take_turn(resume)

    async def carry_on(self):
        await self._take_turn(lambda graph, state: asyncio.sleep(0, None))

    async def say_and_undo(self, text):
        before = deepcopy(self._reference), self.state
        await self.say(f"{text} fail", is_broken=True)
        self._reference, self.state = before
        self._saver().erase(str(self._turns))
        self.table.save()

    def _saver(self):
        return Saver(self.table, str(self._turns), "thread", self._graph.trigger_to_nodes)

    async def _take_turn(self, make_input, is_broken=False):
        self._turns += 1
        self.table.can_undo = True
        seen = []
        for saver in (self._saver(), self._reference):
            graph, run, result = self._graph.copy({"checkpointer": saver}), Run(is_broken), {}
            input = await make_input(graph, await graph.aget_state(THREAD))
            with suppress(ConnectionError):
                result = await graph.ainvoke(input, THREAD, context=run, durability="sync")
            self.state = await graph.aget_state(THREAD, subgraphs=True)
            result = {name: result.get(name) for name in self.state.values}
            seen.append({**outline(self.state), "result": result, "started": sorted(run.started)})
        assert seen[0] == seen[1]
        if ended := self._saver().ended_state():
            assert not self.state.tasks
            assert ended.values["messages"] == self.state.values["messages"]
        self.table.can_undo = bool(self.state.tasks)
        self.table.save()
        self.table.archive.values.take_back()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
@pytest.mark.parametrize("shape", SHAPES)
async def test_random_turns_agree_with_the_in_memory_saver(shape, seed):
    random = Random(f"{shape} {seed}")
    twins = Twins(shape, Table(Random(seed), reloads=random.choice([0, 0.05, 0.3])))

    await twins.say("say")
    for _ in range(16):
        text, chance = " ".join(random.choices(ORDERS, k=random.randint(1, 4))), random.random()
        if chance < 0.1:
            await twins.say_and_undo(text)
        elif chance < 0.25 or not twins.state.tasks:
            await twins.say(text, is_broken=random.random() < 0.5)
        elif twins.state.interrupts:
            await twins.answer(random.choice(twins.state.interrupts).value)
        else:
            await twins.carry_on()
        if random.random() < 0.3:
            twins.table.reload()


@pytest.mark.parametrize("text", ["say", "spread", "nest", "defer"])
async def test_a_node_starts_only_once_the_step_before_it_is_committed(text):
    class Committing(Table):
        def save_soon(self):
            pass

    table, unsaved = Committing(), []

    class Watch(AsyncCallbackHandler):
        async def on_chain_start(self, *_, metadata, name, **__):
            if name == metadata.get("langgraph_node") and metadata["langgraph_step"] > 1:
                stored = Archive(table.rows.items()).latest(Place("", ""))
                unsaved.append(stored is None or stored.id != table.archive.latest(Place("", "")).id)

    graph = DEFERRING if text == "defer" else SHAPES["add_messages"]
    graph = graph.copy({"checkpointer": Saver(table, "turn", "thread", graph.trigger_to_nodes)})
    input = {"messages": [HumanMessage(text, id="1")]}
    await graph.ainvoke(input, {**THREAD, "callbacks": [Watch()]}, context=Run(), durability="sync")

    assert unsaved and not any(unsaved)
    assert table.archive.latest(Place("", "")).is_end


async def test_a_message_changed_in_place_keeps_its_old_text_in_another_channel():
    twins = Twins("add_messages", Table())

    await twins.say("copy")
    await twins.say("mutate copy")

    assert [each.content for each in twins.state.values["copies"][::2]] == ["copy", "copy!"]


async def converse(node, turns):
    """Returns the archive, as the next turn in this process would find it."""
    table, graph = Table(), StateGraph(MessagesState).add_node("node", node).add_edge(START, "node")
    for turn in range(turns):
        saver = Saver(table, str(turn), "thread")
        await graph.compile(saver).ainvoke({"messages": [HumanMessage("hi")]}, THREAD, durability="sync")
        table.save()
        table.archive.values.take_back()
    return table.archive


async def test_a_later_turn_cannot_change_a_message_that_other_sessions_are_given_too():
    prompt = SystemMessage("Be kind.", id="prompt")

    async def personalize(state):
        if len(state["messages"]) == 1:
            return {"messages": [prompt]}
        state["messages"][1].content += " The user is Ann."
        return {"messages": [state["messages"][1]]}

    await converse(personalize, turns=2)

    assert prompt.content == "Be kind."


@pytest.mark.parametrize(("turns", "words"), [(1, 5), (12, 5), (3, 20_000)])
async def test_an_archives_footprint_is_near_the_memory_that_it_takes(turns, words):
    async def reply(state):
        return {"messages": [AIMessage("word " * words)]}

    await converse(reply, 1)
    tracemalloc.start()
    try:
        archive = await converse(reply, turns)
        gc.collect()
        footprint, with_it = archive.footprint, tracemalloc.get_traced_memory()[0]
        del archive
        gc.collect()
        taken = with_it - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()

    assert footprint / 2 < taken < footprint * 1.5


async def test_a_delta_channel_does_not_keep_old_values_of_other_channels():
    twins = Twins("deltas", Table())

    for _ in range(4):
        await twins.say("write write write")

    files = sum(map(len, twins.state.values["files"].values()))
    assert files < twins.table.archive.size < 3 * files


async def test_subgraphs_that_have_returned_leave_nothing():
    twins = Twins("add_messages", Table())

    await twins.say("nest block nest")
    while twins.state.interrupts:
        await twins.answer(twins.state.interrupts[0].value)

    assert [saved.place.namespace for saved in twins.table.archive.checkpoints()] == [""]


@pytest.mark.parametrize("shape", ["add_messages", "deltas"])
async def test_a_turn_follows_one_from_a_replica_whose_clock_is_ahead(shape):
    table = Table()
    twins = Twins(shape, table)
    await twins.say("say tally")
    for saved in table.archive.checkpoints():  # an id begins with the time
        old, ahead = saved.id.encode(), f"f{saved.id[1:]}".encode()
        table.rows = {number: data.replace(old, ahead) for number, data in table.rows.items()}
    table.reload()

    await twins.say("say tally")
    table.reload()
    await twins.say("say")

    assert len(twins.state.values["messages"]) == 6
