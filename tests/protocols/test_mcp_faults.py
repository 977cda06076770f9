"""A long MCP call, through a cut connection, a deploy and a crash."""

import asyncio
import signal
from contextlib import closing
from itertools import count

import pytest
from mcp import types
from psycopg.conninfo import conninfo_to_dict

from tests.protocols.mcp_client import LEGACY, MODERN, SETTINGS, call, connect, scripted, turns
from tests.support.calls import QUICK_TAKEOVER
from tests.support.proxy import Proxy

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


class LongCall:
    """Its first attempt begins an answer and waits for a file. A recovery words the answer differently."""

    def __init__(self, client, folder):
        self.is_writing, self.progress, self.go = asyncio.Event(), [], folder / "go"
        first = [("emit", {"type": "delta", "content": "First"}), ("gate", self.go), ("python", "return 'First words'")]
        again = [("emit", {"type": "delta", "content": "Other"}), ("python", "return 'Other words'")]
        arguments = {"message": scripted(*first, again=again), "session_id": folder.name}
        self._task = asyncio.create_task(client.call_tool("agent", arguments, progress_callback=self._hear))

    async def _hear(self, progress, total, message):
        self.progress.append(progress)
        if message == "Writing":
            self.is_writing.set()

    async def text(self):
        result = await self._task
        assert self.progress == sorted(set(self.progress))
        return result.content[0].text


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_call_outlives_its_server_in_both_revisions(serve, tmp_path_factory, number):
    settings = {**SETTINGS, **QUICK_TAKEOVER, "app": "tests.protocols.agent:app", "drain_timeout": 0}
    doomed, front = serve(**settings), serve(**settings, concurrency=0)
    folders = [tmp_path_factory.mktemp("call") for _ in range(2)]

    def ports(requests_to_doomed):
        while True:
            yield (doomed if requests_to_doomed else front).port

    to_doomed = [True]
    async with (
        connect([doomed], MODERN, ports=ports(to_doomed)) as modern,
        connect([doomed], LEGACY, ports=ports(to_doomed)) as legacy,
    ):
        calls = [LongCall(client, folder) for client, folder in zip((modern, legacy), folders, strict=True)]
        for each in calls:
            await asyncio.wait_for(each.is_writing.wait(), 30)
        to_doomed.clear()
        doomed.signal(number)
        await asyncio.to_thread(serve, **settings)
        assert [await each.text() for each in calls] == ["Other words", "Other words"]
    assert [[turn["attempt"] for turn in turns(front, folder.name)] for folder in folders] == [[2], [2]]


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(**SETTINGS)


@pytest.mark.parametrize(
    ("mode", "text"), [(LEGACY, "First words"), (MODERN, "CANCELLED: The invocation was cancelled.")]
)
async def test_a_cut_connection_is_resumed_unless_the_revision_takes_it_for_cancelling(server, tmp_path, mode, text):
    with closing(Proxy(f"port={server.port}")) as proxy:
        async with connect([server], mode, ports=[int(conninfo_to_dict(proxy.url)["port"])]) as client:
            call = LongCall(client, tmp_path)
            await asyncio.wait_for(call.is_writing.wait(), 30)
            proxy.cut_all()
            if mode == LEGACY:
                call.go.touch()
            assert await call.text() == text
    assert [turn["attempt"] for turn in turns(server, tmp_path.name)] == [1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_form_outlives_its_server_in_both_revisions(shared_serve, server, number):
    doomed = await asyncio.to_thread(shared_serve, **SETTINGS, concurrency=0)
    to_doomed, asked, is_gone = [True], asyncio.Queue(), asyncio.Event()

    async def approve(context, params):
        asked.put_nowait(params.message)
        await is_gone.wait()
        return types.ElicitResult(action="accept", content={"approve": True})

    async def pay(mode):
        ports = ((doomed if to_doomed else server).port for _ in count())
        async with connect([doomed], mode, ports=ports, elicitation_callback=approve) as client:
            return await call(client, "asker", message="pay")

    calls = asyncio.gather(pay(MODERN), pay(LEGACY))
    for _ in range(2):
        await asyncio.wait_for(asked.get(), 30)
    to_doomed.clear()
    doomed.signal(number)
    await asyncio.to_thread(doomed.wait)
    is_gone.set()
    assert [(each["text"], len(turns(server, each["session_id"]))) for each in await calls] == [("[True]", 2)] * 2
    assert asked.empty()
