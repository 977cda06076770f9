"""Random histories, in which the SQL functions must agree with a model after every call."""

import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.sql.engine import appending, ending, fence, keys, request, retrying, spawning, suspending
from tests.sql.model import Model

workers = st.sampled_from(["w1", "w2"])
slots = st.integers(0, 3)
picks = st.integers(0, 5)
names = st.sampled_from("ab")
child_sessions = st.sampled_from([None, None, "s", "t"])
reasons = st.sampled_from(["letters", "time", "retry"])
requests = st.builds(
    request,
    session=st.sampled_from(["s", "s", "s", "t", None]),
    input=st.sampled_from(["1", "2"]),
    id=st.integers(0, 40).map(lambda number: str(uuid.UUID(int=number))),
    owner=st.sampled_from(["", "", "", "ann"]),
    priority=st.integers(0, 1),
    timeout=st.just(3600),
    on_busy=st.sampled_from(["enqueue"] * 5 + ["steer"] * 3 + ["reject", "interrupt"]),
)
# One batch may name an id only once: test_accept.py has the receipts of copies.
batches = st.lists(requests, min_size=1, max_size=4, unique_by=lambda asked: asked["id"])
after_a_start = precondition(lambda machine: machine.attempts)


class Machine(RuleBasedStateMachine):
    def __init__(self, engine):
        super().__init__()
        tables = ("_queue", "_invocations", "_workers", "_letters", "_cancel_requests")
        engine.db.execute("; ".join(f"delete from {table}" for table in tables))
        self.engine = engine
        self.model = Model()
        self.attempts = []  # every one ever started, so that those which have ended go on writing

    def started(self, claims, worker, slots):
        assert len(claims) <= slots
        for claim in claims:
            self.model.start(claim, worker)
            self.attempts.append(claim)

    def pick(self, pick):
        attempt = self.attempts[-1 - pick % len(self.attempts)]
        return attempt, self.model.invocations[attempt["key"]]

    def pick_of(self, attempt):
        return len(self.attempts) - 1 - self.attempts.index(attempt)

    def pick_running(self, pick):
        """Mostly one that is still active, so that waits get far. Otherwise any."""
        running = [each for each in self.attempts if self.model.invocations[each["key"]].is_run_by(each)]
        attempt = running[pick % len(running)] if running and pick < 5 else self.pick(pick)[0]
        return attempt, self.model.invocations[attempt["key"]]

    @initialize(worker=workers)
    def begin_with_a_backlog(self, worker):
        ids = [str(uuid.UUID(int=100 + n)) for n in range(4)]
        policies = ["enqueue", "steer"] * 2
        batch = [request("s", id=id, timeout=3600, on_busy=policy) for id, policy in zip(ids, policies, strict=True)]
        self.accept(batch, worker, 1)

    @rule(batch=batches, worker=workers, slots=slots)
    def accept(self, batch, worker, slots):
        reply = self.engine.accept(*batch, worker=worker, slots=slots)
        for asked, receipt in zip(batch, reply["receipts"], strict=True):
            assert receipt["verdict"] == self.model.accept(asked, receipt["key"])
        self.started(reply["claims"], worker, slots)

    @rule(worker=workers, slots=slots)
    def claim(self, worker, slots):
        claims = self.engine.claim(slots, worker)
        spared = [key for key in self.model.startable() if not self.model.invocations[key].is_doomed]
        assert keys(claims) == spared[:slots]
        self.started(claims, worker, slots)

    @after_a_start
    @rule(pick=picks, offset=st.sampled_from([0, 0, 0, -1, 1]), count=st.integers(1, 3))
    def append(self, pick, offset, count):
        """An offset below 0 repeats an event, and one above would leave a gap."""
        attempt, invocation = self.pick(pick)
        first = max(len(invocation.events) + offset, attempt["event_id"]) + 1
        lands = invocation.is_run_by(attempt) and offset <= 0
        assert self.engine.append(appending(attempt, *range(first, first + count))) == [fence(attempt)] * lands
        if lands:
            invocation.events += [(invocation.attempt, "tick")] * (first + count - 1 - len(invocation.events))

    @after_a_start
    @rule(pick=picks, name=st.sampled_from("ab"), result=st.sampled_from("123"))
    def save_step(self, pick, name, result):
        attempt, invocation = self.pick(pick)
        assert self.engine.save_step(attempt, name, result) == [fence(attempt)] * invocation.is_run_by(attempt)
        if invocation.is_run_by(attempt):
            invocation.steps.setdefault(name, result)
        assert self.engine.call("read_step", invocation.key, name) == invocation.steps.get(name)

    @after_a_start
    @rule(pick=picks, status=st.sampled_from(["completed", "failed", None]), worker=workers, slots=slots)
    def finish(self, pick, status, worker, slots):
        attempt, invocation = self.pick(pick)
        reply = self.engine.finish(ending(attempt, status and "{}", status), worker=worker, slots=slots)
        lands = invocation.is_run_by(attempt) and status is not None
        assert keys(reply["finished"]) == [invocation.key] * lands
        if lands:
            invocation.end("cancelled" if invocation.is_doomed else status)
        elif invocation.attempt == attempt["attempt"]:
            invocation.stopping = False
        self.started(reply["claims"], worker, slots)

    @after_a_start
    @rule(pick=picks, signals=st.sets(names), unseen=st.integers(0, 2), why=reasons, answer=st.none() | names)
    def suspend(self, pick, signals, unseen, why, answer):
        attempt, invocation = self.pick_running(pick)
        topics = [f"signal:{name}" for name in sorted(signals)]
        topics += [f"child:{each.request['id']}" for each in invocation.attached]
        seen, until = max(len(invocation.letters) - unseen, 0), "2999-01-01T00:00:00Z" if why == "time" else None
        report = retrying(attempt) if why == "retry" else suspending(attempt, *topics, seen=seen, until=until)
        self.engine.finish(report)
        if not invocation.is_run_by(attempt):
            invocation.stopping &= invocation.attempt != attempt["attempt"]
        elif invocation.is_doomed:
            invocation.end("cancelled")
        else:
            invocation.suspend([] if why == "retry" else topics, seen, has_alarm=why != "letters")
        if answer:
            self.signal(self.pick_of(attempt), answer, in_sql=False)

    @after_a_start
    @rule(pick=picks, name=names, in_sql=st.booleans())
    def signal(self, pick, name, in_sql):
        attempt, invocation = self.pick(pick)
        if in_sql and invocation.unfinished:
            assert self.engine.signal_in_sql(attempt, name) == invocation.status
            invocation.in_the_post.append(f"signal:{name}")
            return
        assert self.engine.signal(attempt, name) == ("created" if invocation.unfinished else "finished")
        if invocation.unfinished:
            invocation.in_the_post.append(f"signal:{name}")
            invocation.deliver()

    @rule(time_passes=st.booleans())
    def wake(self, time_passes):
        if time_passes:
            self.engine.db.execute("update _queue set wake_at = now() where state = 'waiting' and wake_at is not null")
        self.engine.deliver()
        for invocation in self.model:
            invocation.deliver()
            if time_passes and invocation.has_alarm:
                invocation.awaited = None

    @after_a_start
    @rule(pick=picks, name=names, session=child_sessions, detach=st.booleans(), slots=slots, ends=st.booleans())
    def spawn(self, pick, name, session, detach, slots, ends):
        attempt, parent = self.pick_running(pick)
        id = str(uuid.UUID(int=1000 + len(self.model.invocations)))
        asked = request(session, id=id, owner=attempt["owner"], timeout=3600)
        reply = self.engine.update(attempt, spawns=[spawning(name, asked, detach)], slots=slots)
        assert bool(reply) == parent.is_run_by(attempt)
        if not reply:
            return
        parent.deliver()
        is_new = name not in parent.journal
        is_held = (asked["owner"], session) in self.model.sessions_held_by_line_of(parent)
        assert list(reply["refusals"].values()) == ["ancestral"] * (is_new and is_held)
        if is_new and not is_held:
            key = self.engine.value("select key from _invocations where id = %s", id)
            assert self.model.accept(asked, key) == "created"
            child = self.model.invocations[key]
            child.parent = parent
            parent.attached += [] if detach else [child]
            parent.journal.add(name)
        self.started(reply["claims"], "w1", slots)
        if ends:
            self.finish(self.pick_of(attempt), "completed", "w1", 0)

    @after_a_start
    @rule(pick=picks, call=st.integers(1, 3))
    def take_steering(self, pick, call):
        attempt, taker = self.pick_running(pick)
        taken, topic = self.engine.take_steering(attempt, call), f"steering:::{call}"
        if not taker.is_run_by(attempt):
            assert taken is None
            return
        if topic not in taker.journal:
            offers = self.model.offers_to(taker)
            assert taken == [offer.request["input"] for offer in offers]
            taker.in_the_post += [topic] * len(offers)
            for offer in offers:
                offer.end("completed")
        taker.journal.add(topic)
        taker.deliver()
        assert len(taken) == taker.letters.count(topic)

    @rule()
    def cancel_orphans(self):
        orphans = [each for each in self.model if each.is_doomed and each.unfinished]
        assert self.engine.chore("apply_cancel_requests") == len(orphans)
        for orphan in orphans:
            orphan.stop("cancelled")

    @rule(pick=st.integers(0, 20))
    def cancel(self, pick):
        invocation = list(self.model)[pick % len(self.model.invocations)]
        assert self.engine.cancel(invocation.key) == invocation.unfinished
        invocation.stop("cancelled")

    @after_a_start
    @rule(pick=picks)
    def pass_a_deadline(self, pick):
        _, invocation = self.pick(pick)
        with self.engine.db.transaction():
            # No other deadline may pass meanwhile, however slow the machine.
            self.engine.db.execute("update _queue set deadline = now() + interval '1 hour' where deadline is not null")
            self.engine.rewind(invocation.key, "deadline", 3600)
            assert self.engine.chore("free_stopped") == invocation.stopping
            assert self.engine.chore("fail_overdue") == invocation.unfinished
        invocation.stopping = False
        invocation.stop("failed")

    @after_a_start
    @rule(pick=picks, successor=st.none() | workers)
    def crash(self, pick, successor):
        attempt, invocation = self.pick(pick)
        if invocation.is_run_by(attempt):
            self.engine.crash(attempt)
            self.engine.rewind(invocation.key, "resume_at", 60)
            invocation.status = "queued"
            if successor:
                self.claim(successor, 3)

    @rule(worker=workers)
    def retire(self, worker):
        running = [each for each in self.model if each.status == "active" and each.worker == worker]
        assert self.engine.call("retire_worker", worker) == len(running)
        for invocation in running:
            invocation.status = "queued"

    @rule(worker=workers)
    def beat(self, worker):
        lost = [each for each in self.attempts if not self.model.invocations[each["key"]].is_run_by(each)]
        assert self.engine.beat(*self.attempts, worker=worker) == list(map(fence, lost))

    @invariant()
    def statuses_and_streams_match(self):
        stored = self.engine.db.execute("""
            select key, status, attempt, read_events(key, 0, 1000000) as events, letters_after(key, 0) as letters,
                   (select state = 'waiting' from _queue q where q.key = s.key) is true as waits,
                   key in (select key from _cancel_requests) as is_doomed
            from _standings s order by key
        """).fetchall()
        assert keys(stored) == list(self.model.invocations)
        for row, invocation in zip(stored, self.model, strict=True):
            assert (row["status"], row["attempt"]) == (invocation.status, invocation.attempt)
            events = [(event["id"], (event["attempt"], event["type"])) for event in row["events"]]
            assert events == list(enumerate(invocation.events, 1))
            assert row["waits"] == (invocation.awaited is not None)
            assert row["is_doomed"] == invocation.is_doomed or not invocation.unfinished
            # Children that end in one call may be numbered in any order.
            assert [letter["number"] for letter in row["letters"]] == list(range(1, len(invocation.letters) + 1))
            assert sorted(letter["topic"] for letter in row["letters"]) == sorted(invocation.letters)

    @rule()
    def one_live_worker_ends_everything(self):
        for attempt in list(self.attempts):
            self.finish(self.pick_of(attempt), "completed", "w1", 0)
        self.wake(time_passes=True)
        for index, invocation in enumerate(self.model):
            if invocation.awaited is not None:  # for a signal that nobody sends
                self.cancel(index)
        while self.model.startable():
            self.cancel_orphans()
            self.claim("w1", 1)
            self.finish(0, "completed", "w1", 0)
        self.wake(time_passes=False)
        assert self.engine.value("select count(*) from _letters where number is null") == 0
        assert not any(invocation.unfinished for invocation in self.model)
        assert self.engine.value("select count(*) from _queue") == 0


@pytest.mark.slow
def test_the_functions_agree_with_the_model(engine):
    run_state_machine_as_test(
        lambda: Machine(engine),
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=60,
            stateful_step_count=40,
            suppress_health_check=list(HealthCheck),
        ),
    )
