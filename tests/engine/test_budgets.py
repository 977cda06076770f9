"""Whatever a process can run short of has a bound, and one owner's use of it delays only that owner."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.engine.test_unruly import inside, request
from tests.support.calls import API, HANG, call, events, get, new_id, script, submit, wait_for
from tests.support.metrics import gauge
from tests.support.postgres import connect

MIB = 1024 * 1024


class As:
    """A server, as one of its users sees it."""

    def __init__(self, server, user):
        self.http = httpx.Client(base_url=server.url, headers={"X-Forwarded-User": user}, trust_env=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()


def lines(path):
    return len(path.read_text().splitlines()) if path.exists() else 0


def test_a_drain_hands_over_sync_steps_and_does_not_wait_for_their_threads(serve, db, tmp_path, wait_until):
    server, began = serve(drain_timeout=0, step_threads=3), tmp_path / "began"
    step = f"import time\nawait context.step('s', lambda: (note({str(began)!r}, 1), time.sleep(600)))"
    crowding = "import time\nawait asyncio.gather(*(asyncio.to_thread(time.sleep, 0.5) for _ in range(3000)))"
    for code in [crowding, *[step] * 40]:
        submit(server, script(("python", code)))
    wait_until(lambda: lines(began) >= 3)

    server.signal(signal.SIGTERM)
    server.wait()
    assert lines(began) == 3
    assert [row["outcome"] for row in db.execute("select outcome from attempts")] == ["drained"] * 41


def test_owners_take_turns_at_the_step_threads(serve, tmp_path, wait_until):
    server, began = serve(step_threads=1, trust_proxy=True, drain_timeout=0), tmp_path / "began"
    step = f"lambda: (note({str(began)!r}, 1), time.sleep(0.1))"
    many = f"import time\nawait asyncio.gather(*(context.step(str(n), {step}) for n in range(1000)))"
    with As(server, "heavy") as heavy, As(server, "light") as light:
        submit(heavy, script(("python", many)))
        wait_until(lambda: lines(began))
        assert call(light, script(("python", "await context.step('s', lambda: 1)"))).status_code == 200
    assert lines(began) < 500


@pytest.mark.slow
def test_a_sync_step_that_never_returns_is_shown_and_its_thread_replaced(serve, tmp_path, wait_until):
    server, began = serve(step_threads=1), tmp_path / "began"
    code = f"import time\ndef hanging(): note({str(began)!r}, 1), time.sleep(600)\nawait context.step('s', hanging)"
    id = submit(server, script(("python", code)))
    wait_until(lambda: lines(began))
    server.http.post(f"{API}/{id}/cancel")
    assert call(server, script(("python", "await context.step('s', lambda: 1)"))).status_code == 200
    assert (gauge(server, "stuck_handlers"), "in hanging" in server.log()) == (1, True)


@pytest.mark.slow
def test_a_full_queue_refuses_neither_what_can_start_nor_what_clears_it(serve, wait_until):
    server, front = serve(max_queued=3, trust_proxy=True), serve(max_queued=3, trust_proxy=True, concurrency=0)
    with As(server, "heavy") as heavy, As(server, "light") as light, As(front, "light") as far:
        backlog = [submit(heavy, HANG, session_id="s") for _ in range(4)]
        assert call(heavy, session_id="s").status_code == 429
        wait_until(lambda: call(far, session_id="t").status_code == 200)
        with ThreadPoolExecutor(8) as pool:
            assert {reply.status_code for reply in pool.map(call, [light, far] * 20)} == {200}
        assert call(heavy, session_id="s", on_busy="interrupt").status_code == 200
        assert {get(heavy, id)["status"] for id in backlog} == {"cancelled"}


def test_a_costly_repeat_is_judged_apart_from_other_calls(serve, db, database_url, wait_until):
    server, id, numbers = serve(), new_id(), [1e300] * 50_000
    submit(server, {"a": numbers, "b": 1}, id=id)
    # From here on, comparing takes for as long as this test says.
    [row] = db.execute("select pg_get_functiondef('comparable'::regproc) as text")
    waiting = "begin while not pg_try_advisory_xact_lock_shared(1) loop perform pg_sleep(0.01); end loop;"
    db.execute(row["text"].replace("begin", waiting, 1))
    comparing = "select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"

    with ThreadPoolExecutor(2) as pool, connect(database_url, autocommit=False) as holder:
        holder.execute("select pg_advisory_xact_lock(1)")
        repeats = [
            pool.submit(call, server, input, id=id, background=True) for input in ("tiny", {"b": 1, "a": numbers})
        ]
        wait_until(lambda: db.execute(comparing).rowcount)
        assert call(server, script(("count", 2))).status_code == 200
        assert not any(repeat.done() for repeat in repeats)
    assert [repeat.result().status_code for repeat in repeats] == [409, 202]


def test_large_inputs_wait_for_their_owners_share_while_small_ones_and_other_owners_go_on(serve, tmp_path, wait_until):
    server = serve(max_buffered_bytes=4 * MIB, trust_proxy=True)
    began, gate = tmp_path / "began", tmp_path / "gate"
    large = script(("note", began), ("gate", gate), padding="x" * 400_000)
    with As(server, "heavy") as heavy, As(server, "light") as light:
        ids = [submit(heavy, large) for _ in range(6)]
        wait_until(lambda: lines(began) == 2)
        assert call(heavy).status_code == 200
        assert call(light, "x" * 900_000).json()["output"] == {"echo": "x" * 900_000}
        assert lines(began) == 2
        gate.touch()
        assert {wait_for(heavy, id)["status"] for id in ids} == {"completed"}


@pytest.mark.slow
def test_long_runs_with_large_inputs_do_not_keep_out_the_ones_that_they_wait_for(serve, tmp_path, wait_until):
    server, began = serve(max_buffered_bytes=MIB, drain_timeout=0), tmp_path / "began"
    submit(server, script(("note", began), ("gate", tmp_path / "never"), padding="x" * 400_000))
    wait_until(lambda: lines(began))
    assert call(server, "x" * 400_000).status_code == 200


def test_payloads_larger_than_the_whole_budget_go_through_one_by_one(serve, wait_until):
    server = serve(max_buffered_bytes=MIB)
    texts = [letter * 2 * MIB for letter in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        replies = [reply.json() for reply in pool.map(lambda text: call(server, text), texts)]
    assert [reply["output"]["echo"] for reply in replies] == texts
    assert events(server, replies[0]["id"])[-1].data["output"]["echo"] == texts[0]
    assert len(server.http.get(API, params={"include": "output", "limit": 1}).content) > 2 * MIB
    wait_until(lambda: inside(server)["buffered"] == 0)  # A reply is counted until just after its last byte has left.


@pytest.mark.slow
def test_clients_that_stall_give_way_to_those_that_wait_for_their_memory(serve, wait_until):
    server = serve(max_buffered_bytes=MIB)
    id = call(server, script(("python", "await context.emit({'text': 'x' * 12_000_000})"))).json()["id"]
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        stack.enter_context(request(server, f"GET {API}/{id}/events", receive_buffer=4096))
        wait_until(lambda: inside(server)["buffered"] == MIB // 8)
        body = json.dumps({"id": new_id(), "input": "x" * MIB})
        sender = stack.enter_context(request(server, f"POST {API}", body, withheld=10))
        wait_until(lambda: inside(server)["buffered"] == MIB // 4)

        reading, sending = pool.submit(events, server, id), pool.submit(submit, server, "y" * MIB)
        assert call(server).status_code == 200
        assert len(reading.result()[1].data["text"]) == 12_000_000
        assert sending.result()
        assert sender.recv(12) == b"HTTP/1.1 408"


def test_an_owner_with_too_many_requests_waiting_to_be_stored_gets_503(serve, database_url, wait_until):
    server = serve(trust_proxy=True)
    with As(server, "heavy") as heavy, As(server, "light") as light, ExitStack() as stack:
        holder = stack.enter_context(connect(database_url, autocommit=False))
        holder.execute("select pg_advisory_xact_lock(session_lock('heavy', 'held'))")
        for _ in range(135):
            body = json.dumps({"id": new_id(), "input": "x" * 250_000, "session_id": "held"})
            stack.enter_context(request(server, f"POST {API}", body, headers="X-Forwarded-User: heavy\r\n"))
        wait_until(lambda: call(heavy, "x" * 250_000).json().get("error", {}).get("code") == "OVERLOADED")
        assert call(light).status_code == 200
