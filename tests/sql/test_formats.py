"""Which workers may start what, when several releases share a schema."""

from tests.sql.engine import WORKER, ending, keys, pinned, request


def test_format_1_starts_only_what_is_pinned_to_it_while_a_newer_worker_is_alive(engine):
    engine.beat()
    engine.beat(worker="front", format=2, concurrency=0)
    running = engine.start("s")
    follower = engine.enqueue("s")
    engine.beat(worker="new", format=2)

    assert engine.finish(ending(running), slots=1)["claims"] == []
    accepted = engine.accept(request(), request(**pinned(1)), slots=2)
    shared, own = keys(accepted["receipts"])
    assert accepted["claims"] == []
    assert keys(engine.claim()) == [own]
    assert keys(engine.claim(worker="new")) == [follower, shared]


def test_format_1_takes_over_again_when_the_newer_workers_are_gone(engine):
    engine.beat()
    engine.beat(worker="new", format=2)
    key = engine.enqueue()
    assert engine.claim() == []
    engine.call("retire_worker", "new")
    assert keys(engine.claim()) == [key]


def test_format_1_leaves_it_to_newer_workers_whether_to_recover(engine):
    engine.crash(engine.start())
    engine.beat(worker="new", format=2)
    assert [engine.chore("fail_interrupted"), engine.chore("fail_unrecoverable")] == [0, 1]


def test_what_is_pinned_to_a_worker_that_the_schema_has_outgrown_fails(engine):
    engine.beat(worker=WORKER, format=2)
    key = engine.enqueue(**pinned(1))
    engine.db.execute("update _agent set format = 3, oldest_format = 3")
    assert engine.claim() == []
    assert (engine.fail_stranded(), engine.status(key)) == (1, "failed")
