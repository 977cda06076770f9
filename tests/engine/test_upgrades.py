"""Old and new code overlap in every deploy."""

from tests.support.calls import call, events, script


def test_a_server_runs_on_a_newer_schema_that_still_suits_it(serve, db):
    running = serve()
    db.execute("update _agent set format = format + 1; update _alembic_version set version_num = '9999'")

    started_later = serve(args=["--migrate"])

    for server in (running, started_later):
        assert server.ready()
        reply = call(server, script(("count", 1))).json()
        assert [event.type for event in events(server, reply["id"])] == ["run.started", "count", "run.completed"]
    assert db.execute("select version_num from _alembic_version").fetchone() == {"version_num": "9999"}
