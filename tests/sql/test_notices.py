"""Each end is followed by its notices, in the same commit."""

import pytest

from tests.sql.engine import duty, ending, keys, request, retrying, suspending

HOOK = "https://example.com/hook"
ON_FINISH, WEBHOOK = "agentkit.on_finish", "agentkit.webhook"


def notices(engine):
    query = "select agent, subject from _queue where subject is not null order by agent"
    return [tuple(row.values()) for row in engine.db.execute(query)]


def time_out(engine, claim):
    engine.rewind(claim["key"], "deadline", 600)
    engine.chore("fail_overdue")


def interrupt(engine, _):
    engine.call("retire_worker", "w1")
    engine.chore("fail_unrecoverable")


ENDS = {
    "completed": lambda engine, claim: engine.finish(ending(claim)),
    "failed": lambda engine, claim: engine.finish(ending(claim, "{}", "failed")),
    "cancelled": lambda engine, claim: engine.cancel(claim["key"]),
    "replaced": lambda engine, _: engine.enqueue("s", on_busy="interrupt"),
    "timed out": time_out,
    "interrupted": interrupt,
}


@pytest.mark.parametrize("end", ENDS)
def test_every_end_gets_each_notice_once(engine, end):
    engine.enlist(duty(), duty(ON_FINISH))
    claim = engine.start("s", timeout=600, webhook=HOOK)

    ENDS[end](engine, claim)
    engine.finish(ending(claim))
    engine.cancel(claim["key"])

    assert notices(engine) == [(ON_FINISH, claim["key"]), (WEBHOOK, claim["key"])]


def test_a_wait_a_retry_and_a_notices_own_end_get_none(engine):
    engine.enlist(duty(), duty(ON_FINISH))
    engine.finish(suspending(engine.start(webhook=HOOK), "signal:go"), retrying(engine.start(webhook=HOOK)))
    assert notices(engine) == []

    engine.finish(ending(engine.start()))
    engine.finish(ending(*engine.claim()))
    assert (notices(engine), engine.claim()) == ([], [])


def test_on_finish_follows_the_code_of_live_workers_through_a_deploy(engine):
    def is_reported():
        key = engine.enqueue()
        engine.cancel(key)
        return (ON_FINISH, key) in notices(engine)

    engine.enlist(duty(), worker="old")
    assert not is_reported()
    engine.enlist(duty(), duty(ON_FINISH), worker="new")
    engine.enlist(duty(), worker="old, restarted")
    assert is_reported()
    for worker in ("old", "old, restarted", "new"):
        engine.call("retire_worker", worker)
    assert is_reported(), "while no server runs"
    engine.enlist(duty(), worker="without")
    assert not is_reported()


def test_purge_keeps_an_invocation_until_its_notices_have_ended(engine):
    engine.enlist(duty(), duty(WEBHOOK))
    engine.finish(ending(engine.start(webhook=HOOK)))

    assert engine.value("select purge('0')") == 0
    engine.finish(ending(*engine.claim()))
    assert engine.value("select purge('0')") == 2


def test_receivers_have_the_cap_and_the_turns_and_notices_go_first(engine):
    engine.enlist(duty(), duty(WEBHOOK, max_active_per_owner=2))
    urls = [f"{HOOK}/slow?n={n}" for n in range(5)] + [f"{HOOK}/fast"]
    engine.cancel(*keys(engine.accept(*(request(owner="o", webhook=url) for url in urls))["receipts"]))
    engine.enqueue(priority=100)

    claims = engine.claim(slots=3)
    assert sorted("slow" in claim["input"] for claim in claims) == [False, True, True]
    assert {claim["owner"] for claim in claims} == {"o"}
    assert engine.chore("count_queued") == 1


def test_a_host_with_a_path_for_each_delivery_leaves_places_to_others(engine):
    engine.enlist(duty(WEBHOOK, max_active=20, max_active_per_owner=1))
    engine.cancel(*keys(engine.accept(*(request(webhook=f"{HOOK}/{n}") for n in range(100)))["receipts"]))
    assert len(engine.claim()) <= 16

    engine.cancel(engine.enqueue(webhook="https://other.example/hook"))
    assert len(engine.claim()) == 1


def test_a_notice_is_sent_again_only_once_at_a_time_and_while_its_subject_is_kept(engine):
    engine.enlist(duty(WEBHOOK))
    subject = engine.enqueue(webhook=HOOK)
    engine.cancel(subject)
    (failed,) = engine.claim()
    engine.finish(ending(failed, "{}", "failed"))

    def again():
        return request(input=failed["input"], agent=WEBHOOK, retry_of=failed["id"], retried_key=failed["key"])

    assert engine.verdicts(again(), again()) == ["created", "pending"]
    engine.finish(ending(*engine.claim()))
    assert engine.call("purge_finished", "0", 1) == 1
    assert engine.verdicts(again()) == ["purged"]


def test_a_rollback_to_format_1_ends_on_finish(engine):
    engine.enlist(duty(), duty(ON_FINISH), worker="new")
    engine.call("retire_worker", "new")
    engine.beat()

    engine.finish(ending(engine.start()))
    assert notices(engine) == []
