"""Search with an embedding function: a small one of known meanings, and a real model."""

import asyncio
import itertools
import json
import threading
from importlib.util import find_spec

import psycopg
import pytest
from litestar.testing import TestClient

from agentkit import AgentKitClient, DurableAgentServer
from agentkit.memory.tools import memory_functions
from tests.docs.pages import example
from tests.docs.running import output_of, run
from tests.memory.test_memories import contents
from tests.support.calls import new_id

pytestmark = pytest.mark.anyio

TOPICS = [("coffee", "tea", "beverage"), ("dog", "cat", "pet"), ("seat", "flight"), ("euros",), ("bees",), ("jazz",)]
MEANING = example("memory.md", "# meaning.py")


class Model:
    """One number for each topic. Another `shift` makes another model, with vectors of the same length."""

    def __init__(self, shift=0, extra=0):
        self.topics = TOPICS[shift:] + TOPICS[:shift] + [()] * extra
        self.calls = []

    def __call__(self, texts):
        self.calls.append(texts)
        return [[sum(word in text.lower() for word in topic) for topic in self.topics] for text in texts]

    def times_given(self, text):
        return sum(texts.count(text) for texts in self.calls)


@pytest.fixture
async def memories_with(shared_url):
    """Makes clients of one owner."""
    owner, clients = new_id(), []

    def make(embed=None):
        clients.append(AgentKitClient(owner=owner, embed=embed, database_url=shared_url))
        return clients[-1].memories

    yield make
    for client in clients:
        await client.aclose()


@pytest.fixture
def sql(shared_url):
    with psycopg.connect(shared_url, autocommit=True, options="-c search_path=agentkit_memory") as connection:
        yield connection.execute


async def in_a_coroutine(texts):
    return Model()(texts)


def as_an_array(texts):
    import numpy

    return numpy.array(Model()(texts), dtype="float32")


@pytest.mark.parametrize(
    "embed",
    [Model(), in_a_coroutine, lambda texts: in_a_coroutine(texts), as_an_array, lambda texts: iter(Model()(texts))],
    ids=["sync", "async", "awaitable", "numpy", "iterator"],
)
async def test_a_memory_is_found_by_its_meaning(memories_with, embed):
    memories = memories_with(embed)
    added = [await memories.add("a", content) for content in ("Drinks coffee", "Has a dog", "Was born in May")]
    assert await memories.search("a", "beverage") == added[:1]
    assert await memories.search("b", "beverage") == await memories.search("a", " ") == []
    assert await memories_with().search("a", "beverage") == []


async def test_another_owners_vectors_are_out_of_reach(memories_with, shared_url):
    await memories_with(Model()).add("a", "Drinks coffee")
    async with AgentKitClient(owner=new_id(), embed=Model(), database_url=shared_url) as stranger:
        assert await stranger.memories.search("a", "beverage") == []


async def test_the_querys_words_come_before_what_is_only_near_them(memories_with):
    memories = memories_with(Model())
    for content in ("Took the dog to tea", "Drinks coffee", "Order ZX-4471 is late"):
        await memories.add("a", content)
    assert contents(await memories.search("a", "tea")) == ["Took the dog to tea", "Drinks coffee"]
    assert contents(await memories.search("a", "ZX-4471")) == ["Order ZX-4471 is late"]


@pytest.mark.parametrize("earlier", [None, Model(shift=1), Model(extra=2)], ids=["none", "as long", "longer"])
async def test_a_search_embeds_once_what_has_no_vector_of_its_model(memories_with, earlier):
    for content in ("Drinks coffee", "Has a dog"):
        await memories_with(earlier).add("a", content)
    memories = memories_with(model := Model())
    for _ in range(2):
        assert contents(await memories.search("a", "beverage")) == ["Drinks coffee"]
    assert model.times_given("Drinks coffee") == 1


async def test_a_backlog_is_embedded_over_several_searches_and_found_by_its_words_meanwhile(memories_with):
    plain, memories = memories_with(), memories_with(model := Model())
    await plain.add("a", "Drinks coffee")
    await asyncio.gather(*(plain.add("a", f"Has dog {number}") for number in range(300)))
    assert contents(await memories.search("a", "coffee")) == ["Drinks coffee"]
    assert (max(map(len, model.calls)), sum(text.startswith("Has") for text in itertools.chain(*model.calls))) == (
        32,
        256,
    )
    for _ in range(2):
        assert contents(await memories.search("a", "beverage")) == ["Drinks coffee"]


@pytest.mark.parametrize("by", ["this client", "one without a function", "the first release"])
async def test_a_changed_memory_is_not_found_by_what_it_used_to_mean(memories_with, sql, by):
    memories = memories_with(Model())
    id = (await memories.add("a", "Drinks coffee")).id
    if by == "the first release":
        change = (
            "set content = 'Has a dog', words = to_tsvector('english', 'has a dog'), updated_at = clock_timestamp()"
        )
        sql(f"update _memories {change} where id = %s", [id])
    else:
        await (memories if by == "this client" else memories_with()).update("a", id, "Has a dog")
        assert sql("select vector is null from _memories where id = %s", [id]).fetchone() == (by != "this client",)
    assert await memories.search("a", "beverage") == []
    assert contents(await memories.search("a", "pet")) == ["Has a dog"]


@pytest.mark.parametrize("change", ["update", "delete"])
async def test_a_slow_vector_does_not_overtake_a_later_change(memories_with, sql, change):
    """The function blocks until the event loop has made that change, so it cannot be running on the loop."""
    called, changed = threading.Event(), threading.Event()

    def slowly(texts):
        called.set()
        assert changed.wait(60)
        return Model()(texts)

    plain, adding = memories_with(), asyncio.ensure_future(memories_with(slowly).add("a", "Drinks coffee"))
    await asyncio.to_thread(called.wait, 60)
    [memory] = await plain.list("a")
    await (plain.update("a", memory.id, "Has a dog") if change == "update" else plain.delete("a", memory.id))
    changed.set()
    await adding
    assert sql("select from _memories where id = %s and vector is not null", [memory.id]).rowcount == 0


@pytest.mark.parametrize(
    ("embed", "problem"),
    [
        (lambda texts: 1 / 0, "raised ZeroDivisionError"),
        (lambda texts: next(iter(())), "raised .*StopIteration"),
        (lambda texts: None, "a NoneType that is no list"),
        (lambda texts: [0.1, 0.2], "no list of lists"),
        (lambda texts: ["12", "34"], "no list of lists"),
        (lambda texts: [[1, 2]], "1 vectors for 2 texts"),
        (lambda texts: itertools.repeat([1, 2]), "too many vectors"),
        (lambda texts: [[1, 2], [1, 2, 3]], "different lengths"),
        (lambda texts: [[], []], "2 to 8,192 numbers"),
        (lambda texts: [[1, float("nan")]] * 2, "NaN"),
    ],
)
async def test_a_function_that_fails_is_named_and_loses_nothing(memories_with, embed, problem):
    broken = memories_with(embed)
    with pytest.raises(RuntimeError, match=f"^the memory is stored, but the embed function .*{problem}"):
        await broken.add("a", "Drinks coffee")
    with pytest.raises(RuntimeError, match=f"^the embed function .*{problem}"):
        await broken.search("a", "coffee")
    assert contents(await memories_with(Model()).search("a", "beverage")) == ["Drinks coffee"]


def test_what_is_no_function_is_refused():
    with pytest.raises(TypeError, match="embed must be a function"):
        AgentKitClient(embed="all-MiniLM-L6-v2")


def test_the_memory_tools_search_by_meaning_in_a_handler(shared_url):
    app = DurableAgentServer(database_url=shared_url)

    @app.invoke
    async def invoke(input, context):
        save, search, *_ = memory_functions(context, input, Model())
        await save("Drinks coffee")
        return json.loads(await search("beverage"))

    with TestClient(app) as http:
        [found] = output_of(http, new_id())
    assert found["content"] == "Drinks coffee"


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(not find_spec("onnxruntime"), reason="onnxruntime needs Python 3.11")
def test_the_manuals_real_model_finds_coffee_from_beverage(shared_url, monkeypatch):
    import httpx2
    from huggingface_hub import hf_hub_download

    try:
        for name in ("tokenizer.json", "onnx/model.onnx"):
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    except (OSError, httpx2.TransportError) as error:
        pytest.skip(f"the model cannot be downloaded from the hub: {error!r}")
    monkeypatch.setenv("DATABASE_URL", shared_url)
    answers = {
        "beverage": "Drinks coffee every morning",
        "Which beverage does the user like?": "Drinks coffee every morning",
        "pets": "The user has a Labrador called Rex",
        "dietary restrictions": "The user is allergic to peanuts",
        "ZX-4471": "The user's order ZX-4471 came late",
    }
    others = ["The user likes window seats", "The user likes jazz", "The user's order ZX-4417 was refunded"]
    with TestClient(run(MEANING)["app"]) as http:
        output_of(http, {"remember": [*answers.values(), *others], "ask": ""})
        assert {query: output_of(http, {"ask": query})[0] for query in answers} == answers
