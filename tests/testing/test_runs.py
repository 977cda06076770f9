"""What a test can do with a run: call, read, crash, signal, steer and skip."""

import asyncio
import threading
import time
from datetime import datetime, timedelta, timezone
from uuid import uuid4

import pytest

from agentkit import AgentError, Retry
from agentkit.errors import SetupError
from agentkit.testing import serve
from tests.testing.apps import Handlers, app_of, echo

DAY = 86_400
HANDLERS = Handlers()
handler = HANDLERS.add


@pytest.fixture(scope="module")
def agent(shared_url):
    retry = Retry(attempts=3, on=ConnectionError, delay=600, max_delay=600)
    with serve(app_of(HANDLERS, retry=retry), database_url=shared_url) as agent:
        yield agent


def outcomes(agent, run):
    reply = agent.http.get(f"/api/invocations/{run.id}", params={"include": "attempts"})
    return [attempt["outcome"] for attempt in reply.json()["attempts"]]


def failure(run):
    with pytest.raises(AgentError) as raised:
        run.result()
    return raised.value


def test_a_call_takes_a_requests_options_and_an_owner(agent):
    @handler
    async def describe(context):
        await context.emit({"said": "a\0b"})
        return [context.invocation_id, context.owner, context.session_id, context.metadata]

    id = str(uuid4())
    run = agent.start(describe, id=id, owner="shop", session_id="s", metadata={"a": "b"})

    assert run.result() == [id, "shop", "s", {"a": "b"}]
    assert (run.status(), run.events(), run.waiting_for()) == ("completed", [{"said": "a\0b"}], [])
    assert agent.invoke(describe)[1:] == ["", None, {}]


def test_a_failure_is_what_a_client_sees_and_its_cause_is_the_handlers_own_exception(agent):
    bug = KeyError("title")

    @handler
    async def broken(context):
        raise bug

    error = failure(agent.start(broken))
    assert (error.code, error.status, error.__cause__) == ("HANDLER_ERROR", 500, bug)


@pytest.mark.anyio
async def test_it_works_in_an_async_test(agent):
    @handler
    async def ask(context):
        return await context.wait_for("go")

    run = agent.start(ask)
    await asyncio.to_thread(run.signal, "go", 1)
    assert run.result() == 1


def test_a_crash_keeps_its_step_and_nothing_after_it(agent):
    seen = []

    @handler
    async def work(context):
        seen.append(context.recovery_reason)
        try:
            first = await context.step("first", lambda: context.attempt)
            seen.append("went on")
            return [first, await context.step("second", lambda: context.attempt)]
        finally:
            await context.emit({"attempt": context.attempt})

    agent.crash_after("first")
    run = agent.start(work)

    assert run.result() == [1, 2]
    assert seen == [None, "crash", "went on"]
    assert run.events() == [{"attempt": 2}]
    assert outcomes(agent, run) == ["crashed", "completed"]


def test_a_crash_cuts_short_the_steps_beside_it_and_cannot_be_caught(agent):
    @handler
    async def work(context):
        async def slow():
            if context.attempt == 1:
                await asyncio.Event().wait()
            return context.attempt

        try:
            return await asyncio.gather(context.step("slow", slow), context.step("quick", lambda: context.attempt))
        except BaseException:
            return "caught"

    agent.crash_after("quick")
    assert agent.invoke(work) == [2, 1]


def test_crashes_add_up_and_reach_children(agent):
    @handler
    async def child(context):
        return [await context.step(name, lambda: context.attempt) for name in "abc"]

    @handler
    async def parent(context):
        return await (await context.spawn("child", child)).result()

    agent.crash_after("a")
    agent.crash_after("b")
    assert agent.invoke(parent) == [1, 2, 3]


def test_a_skip_lets_just_that_much_time_pass_through_one_sleep_after_another(agent):
    @handler
    async def daily(context):
        for day in (1, 2, 3):
            await context.sleep(f"day {day}", DAY)
            await context.emit({"day": day})

    run = agent.start(daily)
    agent.skip(days=2, hours=23)

    [wait] = run.waiting_for()
    assert run.events() == [{"day": 1}, {"day": 2}]
    assert timedelta(minutes=58) < wait["until"] - datetime.now(timezone.utc) <= timedelta(hours=1)
    agent.skip(hours=1)
    assert run.status() == "completed"
    assert outcomes(agent, run).count("suspended") >= 3


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_skip_ends_waits_in_the_order_they_are_due(agent, in_memory):
    async def race(context):
        async def timing_out():
            try:
                await context.wait_for("never", timeout=DAY)
            except TimeoutError:
                await context.emit({"ended": "timeout"})

        async def sleeping(name, seconds):
            await context.sleep(name, seconds)
            await context.emit({"ended": name})

        await asyncio.gather(sleeping("long", 2 * DAY), timing_out(), sleeping("short", 3600))

    # A step in flight keeps its waits in memory.
    run = agent.start(handler((lambda context: context.step("race", race, context)) if in_memory else race))
    agent.skip(hours=25)
    assert [event["ended"] for event in run.events()] == ["short", "timeout"]
    assert run.status() == ("active" if in_memory else "queued")

    agent.skip(hours=23)
    assert (run.status(), run.events()[2:]) == ("completed", [{"ended": "long"}])


def test_a_skip_passes_a_retrys_delay(agent):
    @handler
    async def flaky(context):
        if context.attempt < 3:
            raise ConnectionError
        return context.recovery_reason

    run = agent.start(flaky)
    agent.skip(minutes=5)
    assert ([wait["kind"] for wait in run.waiting_for()], outcomes(agent, run)) == (["retry"], ["failed"])

    agent.skip(minutes=15)
    assert run.result() == "retry"


def test_a_skip_counts_towards_an_invocations_timeout(agent):
    run = agent.start(handler(lambda context: context.sleep("long", 2 * DAY)), timeout=DAY)
    agent.skip(days=2)
    assert failure(run).code == "TIMEOUT"


def test_skipping_two_days_crashing_and_signalling_each_take_under_a_second(agent):
    def crash():
        agent.crash_after("step")
        agent.invoke(handler(lambda context: context.step("step", int)))

    def skip():
        run = agent.start(handler(lambda context: context.sleep("long", 2 * DAY)))
        agent.skip(days=2)
        run.result()

    def signal():
        run = agent.start(handler(lambda context: context.wait_for("go")))
        run.waiting_for()
        run.signal("go")
        run.result()

    def seconds(action):
        began = time.monotonic()
        action()
        return time.monotonic() - began

    # Any try will do, since other tests keep the machine busy.
    assert [action for action in (crash, skip, signal) if not any(seconds(action) < 1 for _ in range(5))] == []


def test_steering_is_taken_or_runs_as_the_next_turn(agent):
    @handler
    async def turn(context):
        await context.wait_for("look")
        taken = await context.steering()
        await context.wait_for("end")
        return taken

    run = agent.start(turn, session_id="steered")
    taken = run.steer("shorter")
    run.signal("look")
    assert taken.result() == {"steered_into": run.id}

    late = run.steer(handler(lambda context: asyncio.sleep(0, "own turn")))
    run.signal("end")
    assert (run.result(), late.result()) == (["shorter"], "own turn")


def test_a_restart_drains_what_runs_and_takes_new_settings(agent):
    running = threading.Event()

    @handler
    async def work(context):
        if not context.is_recovery:
            running.set()
            await asyncio.Event().wait()
        return [context.recovery_reason, context.started_version]

    run = agent.start(work)
    assert running.wait(10)
    agent.restart(version="2")

    assert run.result() == ["drain", None]
    assert agent.invoke(handler(lambda context: asyncio.sleep(0, context.started_version))) == "2"


def test_a_result_that_cannot_come_fails_soon_and_says_what_is_awaited(agent):
    asking = handler(lambda context: context.wait_for("approval", timeout=2 * DAY))

    @handler
    async def parent(context):
        await (await context.spawn("asker", asking)).result()

    run = agent.start(parent)
    with pytest.raises(TimeoutError, match=r"cannot end while the test waits.*run\.signal") as raised:
        run.result()

    assert f"{run.id} waits for the child 'asker'." in str(raised.value)
    assert f"{run.children()[0].id} waits for the signal 'approval', for up to 1 day, 23:5" in str(raised.value)
    run.cancel()
    assert failure(run).code == "CANCELLED"


def test_a_handler_that_hangs_is_shown_where_it_is(shared_url):
    async def hang(input, context):
        await asyncio.Event().wait()

    with serve(app_of(hang), database_url=shared_url, patience=0.3) as agent:
        run = agent.start(None)
        for waiting in (run.result, run.events, lambda: agent.skip(days=1)):
            with pytest.raises(TimeoutError, match=r"(?s)after 0\.3 s.* is running, here:.*in hang"):
                waiting()
        with pytest.raises(TimeoutError, match=r"(?s)/events did not answer.*in hang"):
            agent.http.get(f"/api/invocations/{run.id}/events")
    with pytest.raises(RuntimeError, match="has stopped"):
        run.result()


def test_a_handler_that_calls_the_kit_is_refused_and_not_deadlocked(agent):
    @handler
    async def meddle(context):
        agent.start("more")

    assert "only from a sync step" in str(failure(agent.start(meddle)).__cause__)


def test_without_a_recover_handler_a_crash_is_final_and_one_that_never_came_fails_the_test(shared_url):
    async def work(input, context):
        await context.step("plan", int)

    with pytest.raises(AssertionError, match=r"crash_after\('paln'\) crashed nothing.*\['plan'\]"):  # noqa: SIM117
        with serve(app_of(work, recovers=False), database_url=shared_url) as agent:
            agent.crash_after("paln")
            agent.crash_after("plan")
            assert failure(agent.start(None)).code == "INTERRUPTED"


def test_bad_calls_are_refused(agent):
    ended = agent.start(handler(lambda context: asyncio.sleep(0)))
    ended.result()
    for call, kind, words in [
        (agent.skip, ValueError, "more than 0"),
        (lambda: agent.skip(days=-1), ValueError, "more than 0"),
        (lambda: agent.skip(days=float("nan")), ValueError, "NaN"),
        (lambda: agent.crash_after(""), ValueError, "a step's name"),
        (lambda: agent.start(object()), ValueError, "The input"),
        (lambda: agent.start(1, sesion_id="s"), AgentError, "sesion_id"),
        (lambda: agent.start(1, owner=None), ValueError, "owner"),
        (lambda: agent.restart(schema="agentkit"), SetupError, "its own schema"),
        (lambda: agent.restart(database_url="postgresql://"), SetupError, "its own database_url"),
        (lambda: agent.restart(api_token="secret"), SetupError, "to DurableAgentServer"),
        (lambda: agent.restart(concurrency=-1), SetupError, "concurrency"),
        (lambda: agent.restart(slots=1), SetupError, "Unknown setting slots"),
        (lambda: ended.signal(""), AgentError, "name"),
        (lambda: ended.signal("late"), AgentError, "ALREADY_FINISHED"),
        (lambda: ended.steer("more"), ValueError, "session_id="),
        (ended.retry, AgentError, "NOT_RETRYABLE"),
        (serve(echo).__enter__, TypeError, "takes a DurableAgentServer"),
        (serve(app_of(echo), patience=0).__enter__, ValueError, "patience"),
        (serve(app_of(echo), database_url="").__enter__, SetupError, "connection string"),
    ]:
        with pytest.raises(kind, match=words):
            call()


def test_a_test_calls_and_signals_as_an_operator(agent):
    @handler
    async def refund(context):
        return context.by_operator or await context.wait_for("approval", sender="operator")

    assert agent.invoke(refund, owner="ann", operator=True) is True
    run = agent.start(refund, owner="ann")
    assert run.waiting_for() == [{"kind": "signal", "name": "approval", "until": None, "sender": "operator"}]
    with pytest.raises(AgentError, match="FORBIDDEN"):
        run.signal("approval", "forged")
    run.signal("approval", "yes", operator=True)
    assert run.result() == "yes"
