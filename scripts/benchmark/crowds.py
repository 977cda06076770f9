"""A capped agent's backlog, and delayed invocations and schedules: what they get, and what they cost the others."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tests.support.postgres import connect
from tests.support.servers import Server
from tests.support.waiting import wait_until

from .apps.capped import CAP
from .figures import Figure, Target
from .growth import COMPARED, Pair, beside_empty, compare_workload, interleave
from .load import warm_up
from .probes import scalar
from .rig import Rig
from .workloads import WORKLOADS

_QUEUE = """
    select count(submit(gen_random_uuid(), '1'::json, owner => 'owner ' || n %% %s, agent => 'slow'))
    from generate_series(1, %s) n
"""
_DELAY = """
    select count(submit(gen_random_uuid(), '1'::json, owner => 'owner ' || n %% 1000, run_at => now() + '1 day'))
    from generate_series(1, %s) n
"""
_SCHEDULE = """
    select count(put_schedule(jsonb_build_object(
        'owner', 'owner ' || n / 10, 'name', n::text, 'cron', '0 0 * * *', 'timezone', 'UTC', 'input', '1',
        'next_at', now() + '1 day'
    ), 100))
    from generate_series(%s::int, %s::int) n
"""
# Seconds within a window, by the database's record of attempts and by the handlers' own.
_SECONDS_USED = """
    select sum(greatest(least(extract(epoch from coalesce(a.finished_at, now())), %(to)s)
                        - greatest(extract(epoch from a.started_at), %(from)s), 0))::float8 as attempts,
           sum(greatest(least((output -> 1)::numeric, %(to)s) - greatest((output -> 0)::numeric, %(from)s), 0))
               filter (where output is not null)::float8 as handlers
    from attempts a join invocations i on (i.id, i.owner) = (a.invocation_id, a.owner) where agent = 'slow'
"""


def caps(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(100_000)
    label = f"{count:,} queued under a cap of {CAP}"
    with (
        _backlog(rig, count, rig.scaled(1000)) as (url, loaded),
        rig.database() as other,
        rig.serve("capped", other) as empty,
    ):
        warm_up(empty.port, rig.seconds)
        with _running(loaded):
            yield _cap_used(url, f"{label}: cap used", partial(time.sleep, rig.seconds))
            busy = WORKLOADS["sync-64"].run(loaded.port, loaded.port, rig.seconds)
            yield _cap_used(url, f"{label}: cap used beside sync-64", partial(asyncio.run, busy))

        def throughput(name: str, port: int) -> float:
            """The capped agent works only in its own server's turns, or it would slow the empty one too."""
            with _running(loaded if port == loaded.port else empty):
                return asyncio.run(WORKLOADS[name].run(port, port, rig.seconds / 4))

        for name in COMPARED:
            pair, unit = Pair(empty.port, loaded.port), WORKLOADS[name].unit
            figure = interleave(rig, pair, f"{label}: {name}", unit, partial(throughput, name))
            yield replace(figure, target=Target(">=", 90))
    yield _newcomer(rig)


def delayed_runs(rig: Rig) -> Iterator[Figure]:
    count, schedules = rig.scaled(100_000), rig.scaled(10_000)
    with rig.database() as url:
        with connect(url) as db:
            db.execute(_DELAY, [count])
            for first in range(0, schedules, 1000):  # each takes its owner's lock
                db.execute(_SCHEDULE, [first, min(first + 1000, schedules) - 1])
            db.execute("analyze")
            assert scalar(db, "select sum(waiting) from agents") == count
            assert scalar(db, "select count(*) from schedules") == schedules
        with beside_empty(rig, url) as pair:
            for name in ("sync-1", *COMPARED):
                figure = compare_workload(rig, pair, f"{count:,} delayed, {schedules:,} schedules", name)
                yield replace(figure, target=Target(">=", 90))


@contextmanager
def _backlog(rig: Rig, count: int, owners: int) -> Iterator[tuple[str, Server]]:
    with rig.database() as url, rig.serve("capped", url) as server:
        with connect(url) as db:
            db.execute(_QUEUE, [owners, count])
            wait_until(lambda: not scalar(db, "select exists (select from _queue where state = 'submitted')"), 600)
            db.execute("vacuum analyze")
        warm_up(server.port, rig.seconds)
        yield url, server


@contextmanager
def _running(server: Server) -> Iterator[None]:
    server.http.post("/running/1").raise_for_status()
    yield
    server.http.post("/running/0").raise_for_status()


def _cap_used(url: str, label: str, meanwhile: Callable[[], object]) -> Figure:
    window = {"from": time.time()}
    meanwhile()
    window["to"] = time.time()
    time.sleep(0.3)  # for the handlers that were running to report
    with connect(url) as db:
        (used,) = db.execute(_SECONDS_USED, window).fetchall()
    attempts, handlers = (100 * seconds / CAP / (window["to"] - window["from"]) for seconds in used.values())
    return Figure(label, attempts, "%", Target(">=", 95), f"{handlers:.0f}% inside the handlers")


def _newcomer(rig: Rig) -> Figure:
    """Places come free one at a time, by cancelling an attempt."""
    count, places = rig.scaled(10_000), []
    with _backlog(rig, count, 1) as (url, _), connect(url) as db:
        for run in range(rig.runs):
            owner, place = f"newcomer {run}", 0
            db.execute("select submit(gen_random_uuid(), '1'::json, owner => %s, agent => 'slow')", [owner])
            wait_until(lambda: not scalar(db, "select exists (select from _queue where state = 'submitted')"))
            while not db.execute("select from attempts where owner = %s", [owner]).rowcount:
                db.execute("select cancel_invocations(array(select key from _queue where state = 'active' limit 1))")
                wait_until(lambda: scalar(db, "select count(*) from _queue where state = 'active'") == CAP)
                place += 1
            places.append(place)
    label = f"one behind another owner's {count:,}, free places until it starts"
    return Figure(label, max(places), "", Target("<=", 2), f"runs: {places}")
