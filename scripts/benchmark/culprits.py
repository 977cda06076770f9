"""How long its neighbours suffer from a handler that takes its process down, or that holds Python's global lock."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from tests.support.postgres import connect

from .figures import Figure, Target
from .probes import scalar
from .rig import Rig

PATIENCE = 200
_SUBMIT = "select count(submit(gen_random_uuid(), %s::text)) from generate_series(1, %s)"
_UNFINISHED = "select count(*) from invocations where status <> 'completed' and not input ? 'exit'"


def culprits(rig: Rig) -> Iterator[Figure]:
    yield _time_until_done(rig, "50 runs of 5 s beside one that exits", {"sleep": 1, "exit": True}, 50)
    yield _time_until_done(rig, "10 runs of 5 s, and one that holds the GIL", {"sleep": 1, "hog": 7}, 10)


def _time_until_done(rig: Rig, label: str, culprit: dict[str, Any], neighbours: int) -> Figure:
    """There are two replicas, and one that dies is replaced."""
    with rig.database() as url, connect(url) as db, ExitStack() as stack:
        replicas = [stack.enter_context(rig.serve("subject", url)) for _ in range(2)]
        with db.transaction():
            for input, count in ((culprit, 1), ({"sleep": 5}, neighbours)):
                db.execute(_SUBMIT, [json.dumps(input), count])
        started = time.monotonic()
        while (left := scalar(db, _UNFINISHED)) and time.monotonic() < started + PATIENCE:
            replicas = [
                each if each.process.poll() is None else stack.enter_context(rig.serve("subject", url, wait=False))
                for each in replicas
            ]
            time.sleep(0.1)
        seconds = math.inf if left else time.monotonic() - started
        detail = f"{left} unfinished; at most {scalar(db, 'select max(attempt) from invocations')} attempts"
    return Figure(label, seconds, "s", Target("<", 90), detail)
