import pytest

from tests.sql.engine import appending, ending, keys, pinned, request


@pytest.fixture
def heard(engine, rival):
    """Returns the hints since the last call. They arrive in commit order, so a probe marks their end."""
    rival.db.execute("listen agentkit")
    engine.beat(worker="listener")

    def hints():
        engine.call("send_probe", "end")
        payloads = []
        while not payloads or payloads[-1] != "probe end":
            arrived = list(rival.db.notifies(timeout=30, stop_after=1))
            assert arrived, "the probe was lost"
            payloads += [notice.payload.strip() for notice in arrived]
        return payloads[:-1]

    return hints


def test_a_batch_sends_one_hint_of_keys_and_event_ids(engine, heard):
    one, two = engine.accept(request(), request(), slots=2)["claims"]
    assert heard() == []
    engine.append(appending(one, 2, 3), appending(two, 2))
    assert heard() == [f"events w1 {one['key']}:3 {two['key']}:2"]
    engine.finish(ending(one), ending(two))
    assert heard() == [f"ended w1 {one['key']}:4 {two['key']}:3"]


def test_a_worker_that_is_alone_is_not_told_of_its_own_writes(engine, heard):
    engine.call("retire_worker", "listener")
    claim = engine.start()
    engine.beat(claim)
    engine.append(appending(claim, 2))
    engine.finish(ending(claim))
    assert heard() == []


def test_whatever_leaves_work_for_others_says_so(engine, heard):
    head, follower = engine.enqueue("s"), engine.enqueue("s")
    turn = f"turns w1 s{engine.value('select session_lock(%s, %s)', '', 's')}"
    assert heard() == ["ready -", turn, turn]
    (claim,) = engine.claim()
    assert heard() == [f"events w1 {head}:1"]
    engine.crash(claim)
    assert heard() == ["ready -", "released -"]
    engine.cancel(head)
    assert sorted(heard()) == [f"ended - {head}:2", "ready -"]
    assert keys(engine.claim()) == [follower]


def test_a_holder_is_told_when_another_worker_ends_the_turn_before_its_own(engine, heard):
    head = engine.start("s")
    engine.enqueue("s", **pinned(1, "listener"))
    engine.finish(ending(head), slots=1)
    assert "ready -" in heard()


def test_calls_that_change_nothing_send_nothing(engine, heard):
    stranger = {"key": 404, "attempt": 1}
    engine.append(appending(stranger, 2))
    engine.finish(ending(stranger))
    engine.cancel(404)
    engine.claim()
    assert heard() == []


def test_a_large_batch_of_the_longest_numbers_is_split_under_8000_bytes(engine, heard):
    engine.db.execute("select setval('_serial', 9000000000000000000)")
    claims = engine.accept(*(request() for _ in range(500)), slots=500)["claims"]
    engine.db.execute("update _queue set last_event_id = 9000000000000000000")
    engine.finish(*map(ending, claims), worker="w" * 300)
    hints = heard()
    assert max(map(len, hints)) < 8000
    items = [item for hint in hints for item in hint.split()[2:]]
    assert sorted(items) == [f"{key}:9000000000000000001" for key in keys(claims)]
