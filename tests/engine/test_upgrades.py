"""Old and new code overlap in every deploy."""

import json

from tests.support.calls import call, events, new_id, script, stream, wait_for


def test_a_server_runs_on_a_newer_schema_that_still_suits_it(serve, db):
    running = serve()
    db.execute("update _agent set format = format + 1; update _alembic_version set version_num = '9999'")

    started_later = serve(args=["--migrate"])

    for server in (running, started_later):
        assert server.ready()
        reply = call(server, script(("count", 1))).json()
        assert [event.type for event in events(server, reply["id"])] == ["run.started", "count", "run.completed"]
    assert db.execute("select version_num from _alembic_version").fetchone() == {"version_num": "9999"}


def test_a_reason_for_recovery_that_this_code_does_not_know_costs_no_claim(serve, db):
    server, ids = serve(), [new_id(), new_id()]
    with db.transaction():
        for id in ids:
            db.execute("select submit(%s, %s)", [id, json.dumps(script())])
        db.execute(
            "update _queue set attempt = 1, recovery_reason = 'eclipse' where key = (select min(key) from _queue)"
        )
    outputs = [wait_for(server, id)["output"] for id in ids]
    assert [(each["attempt"], each["recovery_reason"]) for each in outputs] == [(2, "eclipse"), (1, None)]


def test_a_hint_that_this_code_does_not_know_closes_no_stream(serve, db, tmp_path, wait_until):
    server = serve()
    wait_until(lambda: server.http.get("/inside").json()["hears"])
    with stream(server, script(("gate", tmp_path / "gate"))) as live:
        assert next(live).type == "run.started"
        db.execute("select send_hint('eclipse', '-', array[key || ':99']) from _queue")
        later = new_id()
        db.execute("select submit(%s, '1')", [later])  # its hint follows the other
        wait_for(server, later)
        (tmp_path / "gate").touch()
        assert [event.type for event in live] == ["run.completed"]
