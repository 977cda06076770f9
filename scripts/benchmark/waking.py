"""What waiting invocations cost, and how soon they go on."""

import asyncio
import json
import signal
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace

from tests.support.postgres import connect
from tests.support.waiting import wait_until

from .figures import Figure, Target
from .growth import COMPARED, beside_empty, compare_workload
from .load import Body, call, result, submit, warm_up
from .probes import resident_mb, scalar
from .rig import Rig
from .wire import API, Connection, invocation

_SUBMIT = """
    select count(submit(gen_random_uuid(), %s::text, case when n %% 2 = 0 then gen_random_uuid()::text end))
    from generate_series(1, %s) n
"""
_WAKING_CALLS = """
    select coalesce(sum(calls), 0)::int from pg_stat_user_functions
    where funcname ~ '^read_(step|journal|letter$|events)' or funcname = 'update_journals'
"""


def waiting(rig: Rig) -> Iterator[Figure]:
    twentieth, memory = rig.scaled(5000), []
    with rig.database() as url:
        with rig.serve("waiter", url) as server, connect(url) as db:
            for done in range(1, 21):
                input = {"signal": "never"} if done % 2 else {"until": time.time() + 86_400}
                db.execute(_SUBMIT, [json.dumps(input), twentieth])
                _until_waiting(url, done * twentieth)
                memory.append(resident_mb(server))
            # Killed, it would stay on record, and the next server alone would pay for notifying it.
            server.signal(signal.SIGTERM)
            server.wait()
            assert scalar(db, "select count(*) from _workers") == 0
        each = 1e6 * (memory[-1] - memory[3]) / (16 * twentieth)
        detail = f"MB: {memory[3]:.0f} with a fifth of them, then {memory[-1]:.0f}"
        yield Figure(f"{20 * twentieth:,} waiting: memory for each", each, "B", Target("<", 50), detail)
        with beside_empty(rig, url) as pair:
            for name in ("sync-1", *COMPARED):
                figure = compare_workload(rig, pair, f"{20 * twentieth:,} waiting", name)
                yield replace(figure, target=Target(">=", 90))


def wake(rig: Rig) -> Iterator[Figure]:
    with rig.database() as url, rig.serve("waiter", url) as worker, rig.serve("waiter", url, concurrency=0) as front:
        warm_up(worker.port, rig.seconds)
        bodies = [invocation({"signal": "go"}) for _ in range(rig.runs * rig.scaled(100))]
        asyncio.run(submit(worker.port, bodies))
        _until_waiting(url, len(bodies))
        signals, calls = map(statistics.median, asyncio.run(_time_signals(front.port, worker.port, bodies)))
        detail = f"ms: {1000 * signals:.1f}, a sync call {1000 * calls:.1f}"
        yield Figure("a signal to its handler, against a sync call", signals / calls, "x", Target("<=", 3), detail)

        bodies = [invocation({"until": time.time() + 3 + index / 50}) for index in range(rig.scaled(100))]
        asyncio.run(submit(worker.port, bodies))
        late = [1000 * (_woken(worker.port, body)["at"] - body["input"]["until"]) for body in bodies]
        assert min(late) >= 0
        yield Figure(
            "a due sleep, latest wake", max(late), "ms", Target("<=", 250), f"median {statistics.median(late):.0f}"
        )
    yield _queries_of_a_wake(rig)


async def _time_signals(front: int, worker: int, bodies: list[Body]) -> tuple[list[float], list[float]]:
    """Signals take turns with plain calls."""
    signals, calls = [], []
    async with Connection(front) as sender, Connection(worker) as caller:
        for body in bodies:
            sent = time.time()
            assert (await sender.call("POST", f"{API}/{body['id']}/signals", {"name": "go"}))[0] == 202
            await asyncio.sleep(0.03)  # asking at once would compete with the wake
            output = (await caller.call("POST", API, body))[1]["output"]
            assert output["attempt"] == 2
            signals.append(output["at"] - sent)
            await asyncio.sleep(0.01)
            sent = time.time()
            await call(caller)
            calls.append(time.time() - sent)
            await asyncio.sleep(0.01)
    return signals, calls


def _queries_of_a_wake(rig: Rig) -> Figure:
    count = rig.scaled(1000)
    body = invocation({"steps": count, "size": 1000, "signal": "go"})
    with rig.database() as url:
        with rig.serve("waiter", url) as server:
            asyncio.run(submit(server.port, [body]))
            _until_waiting(url, 1)
        rig.postgres.execute("alter database {} set track_functions = pl", url.rpartition("/")[2])
        with rig.serve("waiter", url) as server:
            server.http.post(f"{API}/{body['id']}/signals", json={"name": "go"})
            assert _woken(server.port, body)["sum"] == sum(range(count))
        with connect(url) as db:  # a connection reports its counts as it closes
            others = (
                "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
            )
            wait_until(lambda: scalar(db, others) == 0)
            calls = scalar(db, _WAKING_CALLS)
    return Figure(f"queries to replay {count:,} steps of 1 kB", calls, "", Target("<=", 10))


def _woken(port: int, body: Body) -> Body:
    output: Body = asyncio.run(result(port, body))["output"]
    assert output["attempt"] == 2, output
    return output


def _until_waiting(url: str, count: int) -> None:
    with connect(url) as db:
        while scalar(db, "select count(*) from _queue where state <> 'waiting'"):
            time.sleep(0.25)
        assert scalar(db, "select count(*) from _queue") == count
