"""A handler that takes its process down is found, and its neighbours finish."""

import json

import pytest

from tests.support.calls import get, script, wait_for

FAST = {"heartbeat_interval": 0.2, "stale_after": 1}
SUBMIT = "select id::text, submit(id, %s::text) from (select gen_random_uuid() from generate_series(1, %s)) ids (id)"


def submit_together(db, *batches):
    with db.transaction():
        return [[row["id"] for row in db.execute(SUBMIT, [json.dumps(input), count])] for input, count in batches]


@pytest.mark.slow
def test_the_neighbours_of_a_handler_that_kills_its_process_finish_and_it_alone_fails(serve, db, wait_until):
    front = serve(concurrency=0, **FAST)
    [poison], neighbours = submit_together(db, (script(("sleep", 0.1), ("die", None)), 1), (script(("sleep", 1)), 7))
    replicas = [serve(wait=False, max_crashes=2, **FAST) for _ in range(2)]

    def all_have_ended():
        replicas[:] = [
            each if each.process.poll() is None else serve(wait=False, max_crashes=2, **FAST) for each in replicas
        ]
        return not db.execute("select from invocations where finished_at is null").rowcount

    wait_until(all_have_ended, timeout=100)
    assert {get(front, id)["status"] for id in neighbours} == {"completed"}
    assert get(front, poison)["error"]["code"] == "TOO_MANY_CRASHES"


def test_a_handler_that_holds_the_global_lock_finishes_and_so_do_its_neighbours(serve, db):
    front, *_ = serve(concurrency=0, **FAST), serve.several(2, **FAST)
    hog = script(("python", "import ctypes\nawait asyncio.sleep(0.1)\nctypes.PyDLL(None).usleep(1_800_000)"))
    [hog_id], neighbours = submit_together(db, (hog, 1), (script(("sleep", 0.5)), 3))
    assert {wait_for(front, id, timeout=100)["status"] for id in [hog_id, *neighbours]} == {"completed"}
