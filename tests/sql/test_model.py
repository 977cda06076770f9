"""Random histories, in which the SQL functions must agree with a model after every call."""

import uuid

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

from tests.sql.engine import appending, ending, fence, keys, request
from tests.sql.model import Model

workers = st.sampled_from(["w1", "w2"])
slots = st.integers(0, 3)
picks = st.integers(0, 5)
requests = st.builds(
    request,
    session=st.sampled_from(["s", "s", "s", "t", None]),
    input=st.sampled_from(["1", "2"]),
    id=st.integers(0, 40).map(lambda number: str(uuid.UUID(int=number))),
    owner=st.sampled_from(["", "", "", "ann"]),
    priority=st.integers(0, 1),
    timeout=st.just(3600),
    on_busy=st.sampled_from(["enqueue"] * 8 + ["reject", "interrupt"]),
)
# One batch may name an id only once: test_accept.py has the receipts of copies.
batches = st.lists(requests, min_size=1, max_size=4, unique_by=lambda asked: asked["id"])
after_a_start = precondition(lambda machine: machine.attempts)


class Machine(RuleBasedStateMachine):
    def __init__(self, engine):
        super().__init__()
        engine.db.execute("; ".join(f"delete from {table}" for table in ("_queue", "_invocations", "_workers")))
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

    @initialize(worker=workers)
    def begin_with_a_backlog(self, worker):
        self.accept([request("s", id=str(uuid.UUID(int=100 + n)), timeout=3600) for n in range(4)], worker, 1)

    @rule(batch=batches, worker=workers, slots=slots)
    def accept(self, batch, worker, slots):
        reply = self.engine.accept(*batch, worker=worker, slots=slots)
        for asked, receipt in zip(batch, reply["receipts"], strict=True):
            assert receipt["verdict"] == self.model.accept(asked, receipt["key"])
        self.started(reply["claims"], worker, slots)

    @rule(worker=workers, slots=slots)
    def claim(self, worker, slots):
        claims = self.engine.claim(slots, worker)
        assert keys(claims) == self.model.startable()[:slots]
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
            invocation.end(status)
        elif invocation.attempt == attempt["attempt"]:
            invocation.stopping = False
        self.started(reply["claims"], worker, slots)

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
            select key, status, attempt, read_events(key, 0, 1000000) as events from _standings order by key
        """).fetchall()
        assert keys(stored) == list(self.model.invocations)
        for row, invocation in zip(stored, self.model, strict=True):
            assert (row["status"], row["attempt"]) == (invocation.status, invocation.attempt)
            events = [(event["id"], (event["attempt"], event["type"])) for event in row["events"]]
            assert events == list(enumerate(invocation.events, 1))

    @rule()
    def one_live_worker_ends_everything(self):
        for attempt in list(self.attempts):
            self.finish(len(self.attempts) - 1 - self.attempts.index(attempt), "completed", "w1", 0)
        while self.model.startable():
            self.claim("w1", 1)
            self.finish(0, "completed", "w1", 0)
        assert not any(invocation.unfinished for invocation in self.model)
        assert self.engine.value("select count(*) from _queue") == 0


def test_the_functions_agree_with_the_model(engine):
    run_state_machine_as_test(
        lambda: Machine(engine),
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=60,
            stateful_step_count=30,
            suppress_health_check=list(HealthCheck),
        ),
    )
