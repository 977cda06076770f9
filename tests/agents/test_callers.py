"""Agents, run_at, webhooks and schedules through both clients and the commands."""

import inspect
import json
from datetime import datetime, timedelta, timezone

import pytest
from click.testing import CliRunner

from agentkit import AsyncClient, Client
from agentkit.cli import main
from agentkit.client import AgentInfo, CallError
from tests.support.calls import get, new_id
from tests.support.receiver import SECRET
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def server(shared_serve, shared_receiver):
    return shared_serve(
        "tests.agents.apps:app", schedules=True, webhook_urls=shared_receiver.url, webhook_secret=SECRET
    )


@pytest.fixture(params=[Client, AsyncClient])
async def ask(request, server):
    """Calls a method of either client, as an owner of this test's own."""
    client = request.param(server.url, headers={"x-owner": new_id()})

    async def call(method, *arguments, **options):
        result = getattr(client, method)(*arguments, **options)
        if inspect.isasyncgen(result):
            return [item async for item in result]
        return await result if inspect.isawaitable(result) else result

    yield call
    await call("close" if request.param is Client else "aclose")


@pytest.fixture
def command(shared_url, server):
    def run(*words, code=0):
        result = CliRunner().invoke(main, words, env={"DATABASE_URL": shared_url})
        assert result.exit_code == code, result.output
        return result.output

    return run


async def test_a_client_names_an_agent_a_time_and_a_webhook(ask, shared_receiver):
    done = await ask("invoke", "hi", agent="reader", webhook=shared_receiver.url)
    delayed = await ask("submit", "hi", run_at=datetime.now(timezone.utc) + timedelta(days=1))

    assert [each.id for each in await ask("list", agent="reader")] == [done.id] and done.agent == "reader"
    assert (await ask("get", delayed.id)).waiting_for[0]["kind"] == "start"
    assert AgentInfo("single", 1, None, 1) in await ask("agents")
    wait_until(lambda: shared_receiver.posts_for(done.id))
    with pytest.raises(CallError, match=r"run_at.*timezone"):
        await ask("submit", "hi", run_at=datetime(2030, 1, 1))


async def test_a_client_keeps_schedules(ask):
    name = "50% off? #1"
    stored = await ask("put_schedule", name, "0 7 1 1 *", timezone="Asia/Tokyo", input=None, agent="reader")

    assert (stored.name, stored.input, f"{stored.next_at:%m-%d %H}") == (name, None, "12-31 22")
    assert await ask("schedules") == [await ask("get_schedule", name)] == [stored]
    await ask("delete_schedule", name)
    for bad, code in ((name, "NOT_FOUND"), ("..", "INVALID_REQUEST"), ("a/b", "INVALID_REQUEST")):
        with pytest.raises(CallError, match=code):
            await ask("delete_schedule", bad)


def test_the_commands_call_list_and_show_an_agent(command, server, shared_url, shared_receiver):
    options = ("--url", server.url, "--agent", "single", "--background")
    id = command(
        "invoke", "hi", *options, "--run-at", "2999-01-31 07:00+01:00", "--webhook", shared_receiver.url
    ).strip()

    assert get(server, id)["waiting_for"][0]["until"] == "2999-01-31T06:00:00Z"
    assert command("invocations", "list", "--agent", "single").splitlines()[1].startswith(id)
    assert "single 1 0 1 0 1" in [
        " ".join(line.split()[:4] + line.split()[-2:]) for line in command("agents").splitlines()
    ]
    assert "No live worker" not in command("invocations", "show", id)

    shared_receiver.statuses["/"] = [410]
    command("invocations", "cancel", id)
    listing = ("invocations", "list", "--agent", "agentkit.webhook", "--status", "failed", "--json")
    (failed,) = wait_until(lambda: json.loads(command(*listing)))
    command("invocations", "retry", failed["id"])
    wait_until(lambda: len(shared_receiver.posts_for(id)) == 2)


def test_the_commands_keep_schedules_and_say_what_no_worker_runs(command):
    whose = ("--owner", new_id())

    assert "No live worker" in command("schedules", "put", "typo", "* * * * * *", "hi", "--agent", "raeder", *whose)
    id = wait_until(lambda: json.loads(command("schedules", "list", "--json", *whose))[0]["last_invocation_id"])
    assert "No live worker" in command("invocations", "show", id)
    assert id in command("schedules", "list") and "No live worker" in command("agents")
    assert "bad hour" in command("schedules", "put", "s", "0 25 * * *", code=2)
    command("schedules", "delete", "typo", *whose)
    assert "no schedule" in command("schedules", "delete", "typo", *whose, code=1)
