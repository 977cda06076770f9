"""The research agent's tests. Run them with `python -m pytest examples`."""

import asyncio
import threading
from collections.abc import Iterator
from unittest.mock import AsyncMock, patch

import pytest
import research

from agentkit import AgentError
from agentkit.testing import Agent, serve

OWLS = {"topic": "owls"}


@pytest.fixture
def agent(monkeypatch: pytest.MonkeyPatch) -> Iterator[Agent]:
    """Asking for `monkeypatch` keeps the mocks in place until the server has stopped."""
    with serve(research.app, concurrency=6) as agent:
        yield agent


@pytest.fixture
def plan(monkeypatch: pytest.MonkeyPatch) -> AsyncMock:
    monkeypatch.setattr(research, "plan", mock := AsyncMock(wraps=research.plan))
    return mock


@pytest.fixture
def search(monkeypatch: pytest.MonkeyPatch) -> AsyncMock:
    monkeypatch.setattr(research, "search", mock := AsyncMock(return_value="A finding."))
    return mock


def test_it_writes_a_report_once_that_is_approved(agent: Agent) -> None:
    run = agent.start(OWLS)
    agent.skip(hours=47)
    run.signal("approval", True)

    title, *findings = run.result()["report"].splitlines()
    assert title == "# A report on owls"
    assert len(set(findings)) == len(run.children()) == 5


def test_it_asks_once_across_a_restart(agent: Agent, search: AsyncMock) -> None:
    run = agent.start(OWLS)
    assert [wait["name"] for wait in run.waiting_for()] == ["approval"]

    agent.restart()
    run.signal("approval", True)

    assert "report" in run.result()
    assert [event["text"] for event in run.events()] == ["May I write the report on owls?"]
    assert search.call_count == 5


def test_it_writes_nothing_without_a_yes(agent: Agent) -> None:
    declined, ignored = agent.start(OWLS), agent.start(OWLS)
    declined.signal("approval", False)
    agent.skip(days=2, minutes=1)

    with pytest.raises(AgentError, match="DECLINED"):
        declined.result()
    with pytest.raises(AgentError, match="NO_ANSWER"):
        ignored.result()


def test_a_crash_does_not_pay_for_the_plan_twice(agent: Agent, plan: AsyncMock, search: AsyncMock) -> None:
    agent.crash_after("plan")
    run = agent.start(OWLS)
    run.signal("approval", True)

    assert "report" in run.result()
    assert (plan.call_count, search.call_count) == (1, 5)


def test_six_parents_share_six_slots_with_their_children(agent: Agent, plan: AsyncMock, search: AsyncMock) -> None:
    all_running = asyncio.Event()

    async def plan_once_every_slot_is_taken(topic: str) -> list[str]:
        if plan.call_count == 6:
            all_running.set()
        await all_running.wait()
        return [f"Question {n}" for n in range(5)]

    plan.side_effect = plan_once_every_slot_is_taken
    runs = [agent.start(OWLS) for _ in range(6)]
    for run in runs:
        run.signal("approval", True)

    assert [run.status() for run in runs] == ["completed"] * 6
    assert search.call_count == 30


def test_cancelling_it_cancels_its_sub_agents(agent: Agent, search: AsyncMock) -> None:
    searching = threading.Semaphore(0)

    async def search_for_ever(question: str) -> None:
        searching.release()
        await asyncio.Event().wait()

    search.side_effect = search_for_ever
    run = agent.start(OWLS)
    assert all(searching.acquire(timeout=10) for _ in range(5))

    run.cancel()

    assert [child.status() for child in run.children()] == ["cancelled"] * 5


def test_three_rate_limits_in_a_row_only_delay_it(agent: Agent, plan: AsyncMock, search: AsyncMock) -> None:
    plan.return_value = ["Do owls migrate?"]
    search.side_effect = [research.RateLimited, research.RateLimited, research.RateLimited, "Some do."]
    run = agent.start(OWLS)
    agent.skip(minutes=1)
    run.signal("approval", True)

    assert run.result()["report"].endswith("- Some do.")
    assert (plan.call_count, search.call_count) == (1, 4)


def test_after_a_bug_is_fixed_it_goes_on_where_it_failed(agent: Agent, plan: AsyncMock, search: AsyncMock) -> None:
    with patch.object(research, "write", side_effect=KeyError("title")):
        failed = agent.start(OWLS)
        failed.signal("approval", True)
        with pytest.raises(AgentError, match="HANDLER_ERROR"):
            failed.result()

    agent.restart()
    retried = failed.retry()

    assert retried.result()["report"].startswith("# A report on owls")  # nobody has to approve it again
    assert (plan.call_count, search.call_count) == (1, 5)
