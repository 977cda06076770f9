"""Several real server processes on one database behave as one."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

from tests.support.calls import call, events, follow, get, new_id, script, stream, submit, wait_for


def test_racing_retries_run_once_and_another_input_conflicts(serve, db, tmp_path):
    replicas = serve.several(3)
    id, runs = new_id(), tmp_path / "runs"
    inputs = [script(("note", runs), output=side) for side in ("left", "right")]

    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda n: call(replicas[n % 3], inputs[n % 2], id=id), range(50)))

    winner = db.execute("select output from invocations").fetchone()["output"]
    assert Counter(reply.status_code for reply in replies) == {200: 25, 409: 25}
    for n, reply in enumerate(replies):
        if inputs[n % 2]["output"] == winner:
            assert reply.json()["output"] == winner
        else:
            assert reply.json()["error"]["code"] == "ID_CONFLICT"
    assert runs.read_text() == f"{id} 1\n"


def test_a_sessions_turns_run_in_accepted_order_across_replicas(serve, tmp_path):
    replicas = serve.several(2)
    gate, runs = tmp_path / "gate", tmp_path / "runs"
    turn = script(("note", runs), ("gate", gate), ("note", runs))
    ids = [submit(replicas[n % 2], turn, session_id="s") for n in range(10)]

    wait_for(replicas[1], ids[0], "active")
    assert [get(replicas[0], id)["status"] for id in ids] == ["active"] + ["queued"] * 9
    assert call(replicas[1], session_id="another").status_code == 200
    gate.touch()

    wait_for(replicas[0], ids[-1])
    assert runs.read_text().splitlines() == [f"{id} 1" for id in ids for _ in range(2)]


def test_concurrent_streams_of_one_session_get_their_own_events_and_never_overlap(serve, db):
    replicas = serve.several(2)

    def turn(n):
        with stream(replicas[n % 2], script(*[("emit", {"turn": n})] * 5, output=n), session_id="s") as live:
            return [event.data for event in live]

    with ThreadPoolExecutor(20) as pool:
        streams = list(pool.map(turn, range(20)))

    for n, seen in enumerate(streams):
        assert seen == [
            {"type": "run.started", "attempt": 1},
            *[{"turn": n}] * 5,
            {"type": "run.completed", "output": n},
        ]
    turns = db.execute("select started_at, finished_at from _standings order by key").fetchall()
    assert len(turns) == 20
    assert all(before["finished_at"] <= after["started_at"] for before, after in pairwise(turns))


def test_a_reader_hops_between_replicas_without_gap_or_repeat(serve, tmp_path):
    replicas = serve.several(2)
    id = submit(replicas[0], script(("tick_until", tmp_path / "gate")))
    seen = []

    for hop in range(6):
        with follow(replicas[hop % 2], id, after=len(seen)) as live:
            seen += islice(live, 7)
    (tmp_path / "gate").touch()
    seen += events(replicas[1], id, after=len(seen))

    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1].type == "run.completed"
    assert seen == events(replicas[0], id) == events(replicas[1], id)


def test_every_replica_sends_the_same_bytes_live_and_in_replay(serve):
    first, second = serve.several(2)
    for input in (script(("emit", {"b": "\0é\ud800", "a": 1.50})), script(("refuse", ["NO", "Nö"]))):
        id = new_id()
        live = call(first, input, id=id, stream=True).content
        assert live == second.http.get(f"/api/invocations/{id}/events").content
        assert live.count(b"\n\n") >= 2


def test_a_replica_without_slots_serves_what_another_runs(serve):
    front = serve(concurrency=0)
    id = submit(front)
    assert get(front, id)["status"] == "queued"

    back = serve()

    assert wait_for(front, id)["output"] == {"echo": "hi"}
    assert call(front, script(("count", 3))).json()["output"]["pid"] == back.pid
    assert call(front, "x" * 100_000).json()["output"] == {"echo": "x" * 100_000}


def test_work_beyond_concurrency_queues_and_past_max_queued_is_refused(serve, tmp_path):
    server = serve(concurrency=2, max_queued=3)
    held = script(("gate", tmp_path / "gate"))
    ids = [submit(server, held) for _ in range(5)]
    assert [get(server, id)["status"] for id in ids] == ["active"] * 2 + ["queued"] * 3

    refused = call(server)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "QUEUE_FULL")
    assert refused.headers["retry-after"]
    assert submit(server, held, id=ids[-1]) == ids[-1]

    (tmp_path / "gate").touch()
    assert {wait_for(server, id)["status"] for id in ids} == {"completed"}


def test_two_schemas_share_a_database_without_meeting(serve):
    first, second = serve(), serve(schema="other agent", args=["--migrate"])
    id = new_id()

    assert call(first, "one", id=id, session_id="s").json()["output"] == {"echo": "one"}
    assert call(second, "two", id=id, session_id="s").json()["output"] == {"echo": "two"}
