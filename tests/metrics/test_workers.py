"""Metrics under `agentkit serve --workers`."""

import os
import signal
from contextlib import ExitStack

import httpx
import pytest

from tests.metrics.scraping import finished, scrape
from tests.support.calls import API, QUICK_TAKEOVER, new_id, script


@pytest.fixture
def connect_to_both(wait_until):
    """Gives a client for each worker, by pid. Its one connection stays with the process that accepted it."""

    def connect(server):
        clients = {}

        def found_both():
            http = httpx.Client(base_url=server.url, trust_env=False, verify=False, limits=limits, timeout=30)
            clients.setdefault(stack.enter_context(http).get("/pid").json(), http)
            if http not in clients.values():
                http.close()
            return len(clients) == 2

        wait_until(found_both, 60)
        return clients

    limits = httpx.Limits(keepalive_expiry=None)
    with ExitStack() as stack:
        yield connect


def post(http, path=API, **fields):
    http.post(path, json={"id": new_id(), **fields}).raise_for_status()


@pytest.mark.slow
def test_every_worker_answers_for_all_even_after_one_is_killed(
    serve, shared_url, connect_to_both, tmp_path, wait_until
):
    env = {"SECOND_DATABASE_URL": shared_url, "TMPDIR": str(tmp_path)}
    server = serve("tests.metrics.two_agents:app", args=["--workers", "2"], env=env, **QUICK_TAKEOVER)
    (victim, doomed), (_, survivor) = connect_to_both(server).items()
    for http in (doomed, doomed, survivor):
        post(http)
    post(doomed, f"/second{API}")
    for http in (doomed, survivor):
        post(http, input=script(("hang", None)), background=True)
    for http in (doomed, survivor):
        assert finished(http) == [3, 0, 0]
        assert finished(http, path="/second/metrics") == [1, 0, 0]
        samples = scrape(http)
        assert [samples[name] for name in ("processes", "slots", "active_attempts")] == [2, 20, 2]
    wait_until(lambda: scrape(survivor)["listeners"] == 2)

    # While the supervisor is stopped, no replacement hides the death.
    server.signal(signal.SIGSTOP)
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: scrape(survivor)["processes"] == 1)
    samples = scrape(survivor)
    assert [samples[name] for name in ("slots", "listeners", "invocations_finished_total completed")] == [10, 1, 3]
    server.signal(signal.SIGCONT)

    clients = connect_to_both(server).values()
    wait_until(lambda: scrape(survivor)["takeovers_total crash"] == 1)
    for http in clients:
        post(http)
    for http in clients:
        assert finished(http) == [5, 0, 0]
        assert finished(http, path="/second/metrics") == [1, 0, 0]
        samples = scrape(http)
        assert [samples[name] for name in ("processes", "slots", "active_attempts")] == [2, 20, 2]

    server.kill()
    assert list(tmp_path.iterdir()) == []
