"""What idle attempts cost the database while a long snapshot, such as pg_dump's, keeps vacuum from tidying up."""

import asyncio
import time
from collections.abc import Iterator

from tests.support.postgres import connect

from .figures import Figure, Target
from .load import submit
from .probes import scalar
from .rig import Rig
from .wire import invocation

_BLOCKS = "select sum(heap_blks_hit + coalesce(idx_blks_hit, 0))::float8 from pg_statio_user_tables"
_VERSIONS = "select sum(n_tup_upd)::float8 from pg_stat_user_tables where relname = '_queue'"


def snapshot(rig: Rig) -> Iterator[Figure]:
    count, seconds = rig.scaled(1000), 60 * rig.seconds
    with rig.database() as url, rig.serve("subject", url) as server, connect(url) as db, connect(url) as dump:
        asyncio.run(submit(server.port, [invocation({"gate": "never"}) for _ in range(count)]))
        dump.execute("begin isolation level repeatable read; select from _queue")
        readings = []
        for _ in range(10):
            time.sleep(seconds / 10)
            readings.append((scalar(db, _BLOCKS), scalar(db, _VERSIONS)))
        assert scalar(db, "select count(*) from invocations where status = 'active' and attempt = 1") == count
    first, last = ((readings[n + 1][0] - readings[n][0]) / (seconds / 10) for n in (0, 8))
    label = f"{count:,} idle attempts under a snapshot"
    yield Figure(f"{label}, row versions", readings[-1][1] - readings[0][1], "", Target("<=", 0))
    yield Figure(f"{label}, buffers", last, "/s", None, f"after {seconds:g} s; at first {first:,.0f}")
