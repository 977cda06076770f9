"""What a later attempt gets from an earlier one: step results and events."""

from collections import Counter

import pytest

from tests.support.calls import QUICK_TAKEOVER, call, get, submit, wait_for
from tests.support.shared import MAX_PAYLOAD_BYTES, python
from tests.support.waiting import wait_until


def output(server, *lines):
    invocation = call(server, python(*lines)).json()
    assert invocation["status"] == "completed", server.log()[-2000:]
    return invocation["output"]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_after_sigkill_five_steps_repeat_only_the_one_in_flight(serve, tmp_path):
    owner, other = serve.several(2, **QUICK_TAKEOVER)
    paid = [tmp_path / f"paid-{n}" for n in range(6)]

    def dying_in(step):
        return python(
            "async def pay(n):",
            f" note({str(paid[step])!r}, n)",
            f" if n == {step} and context.attempt == 1: await asyncio.Event().wait()",
            " await context.emit({'paid': n}, wait=False)",
            " return context.attempt",
            "paid_by = [await context.step(f'pay {n}', pay, n) for n in range(5)]",
            "if context.attempt == 1: await pay(5)",  # the sixth invocation dies after its last step
            "return [paid_by, [[event.attempt, event.data.get('paid')] async for event in context.events()]]",
        )

    ids = [submit(owner, dying_in(step)) for step in range(6)]
    wait_until(lambda: all(str(step) in lines(paid[step]) for step in range(6)))
    owner.kill()

    for step, id in enumerate(ids):
        paid_by, history = wait_for(other, id)["output"]
        assert Counter(map(int, lines(paid[step]))) == Counter([*range(5), step])
        assert paid_by == [1] * step + [2] * (5 - step)
        assert history == [[1, None], *([1, n] for n in range(step)), [2, None], *([2, n] for n in range(step, 5))]


@pytest.mark.slow
def test_concurrent_steps_get_their_own_results_back_in_any_order_and_unchanged(serve, tmp_path):
    owner, other = serve.several(2, **QUICK_TAKEOVER)
    runs, saved = tmp_path / "runs", tmp_path / "saved"
    values = [None, False, "", {"z": "\0\ud800", "a": [10**30, "é😀"]}, *range(20)]
    work = python(
        f"values = {values!a}",
        f"def work(n): note({str(runs)!r}, n); return values[n]",
        "order = sorted(range(len(values)), reverse=context.is_recovery)",
        "results = await asyncio.gather(*(context.step(f'é\"{n}', work, n) for n in order))",
        f"if context.attempt == 1: note({str(saved)!r}, ''); await asyncio.Event().wait()",
        "return results",
    )
    id = submit(owner, work)
    wait_until(saved.exists)
    owner.kill()

    assert repr(wait_for(other, id)["output"]) == repr(values[::-1])
    assert sorted(map(int, lines(runs))) == list(range(len(values)))


@pytest.mark.slow
def test_a_step_that_ends_after_a_takeover_is_not_stored(serve, db, tmp_path):
    owner, other = serve(stall_limit=1, wait=False, **QUICK_TAKEOVER), serve(**QUICK_TAKEOVER)
    owner.wait_ready()
    thaw, go, ended = (tmp_path / name for name in ("thaw", "go", "ended"))
    # With its loop blocked, the old owner cannot learn of the takeover before it writes: only the database can refuse.
    work = python(
        "import os, time",
        "async def work():",
        f" while context.attempt == 1 and not os.path.exists({str(thaw)!r}): time.sleep(0.01)",
        " return context.attempt",
        f"await gate({str(go)!r}) if context.is_recovery else await context.emit({{}})",
        "try: return await context.step('work', work)",
        f"finally: note({str(ended)!r}, context.attempt)",
    )
    id = submit(owner, work)
    wait_until(lambda: get(other, id)["attempt"] == 2)
    thaw.touch()
    wait_until(lambda: ended.exists() and owner.http.get("/inside").json()["attempts"] == 0)
    go.touch()

    assert wait_for(other, id)["output"] == 2
    assert db.execute("select attempt, result from steps").fetchall() == [{"attempt": 2, "result": 2}]


def test_concurrent_steps_overlap_and_share_commits(server, server_db):
    results = output(
        server,
        "arrived, everyone = [], asyncio.Event()",
        "async def meet(n):",
        " arrived.append(n)",
        " if len(arrived) == 100: everyone.set()",
        " await everyone.wait()",
        " return n",
        "return await asyncio.gather(*(context.step(f'meet {n}', meet, n) for n in range(100)))",
    )
    assert results == list(range(100))
    stored = server_db.execute("select xmin::text from _steps where name like 'meet %'").fetchall()
    assert len(stored) == 100
    assert len({row["xmin"] for row in stored}) < 10


def test_a_step_takes_any_arguments_and_returns_the_json_form_the_first_time_too(server):
    returned = output(
        server,
        "import datetime, threading",
        "loop_thread = threading.get_ident()",
        "def sync(*args, **kwargs): return args, kwargs, threading.get_ident() != loop_thread",
        "first = await context.step('sync', sync, datetime.date(2030, 1, 2), name='n', fn={1: 2})",
        "return [repr(first), await context.step('lambda', lambda: asyncio.sleep(0, 'awaited'))]",
    )
    assert returned == ["[['2030-01-02'], {'name': 'n', 'fn': {'1': 2}}, True]", "awaited"]


@pytest.mark.parametrize(
    ("first", "kind", "cause"),
    [
        ("object()", "ValueError", "step 'fetch'"),
        ("float('nan')", "ValueError", "step 'fetch'"),
        ("iter([])", "ValueError", "step 'fetch'"),
        (f"'x' * {MAX_PAYLOAD_BYTES}", "ValueError", "step 'fetch'"),
        ("1 / 0", "ZeroDivisionError", "division"),
        ("next(iter([]))", "RuntimeError", "StopIteration"),
    ],
)
def test_a_step_that_raises_or_cannot_be_stored_may_be_tried_again(server, first, kind, cause):
    message, second = output(
        server,
        f"try: await context.step('fetch', lambda: {first})",
        f"except {kind} as error: return [str(error), await context.step('fetch', lambda: 2)]",
    )
    assert cause in message
    assert second == 2


@pytest.mark.parametrize("first", ["await step", "task = asyncio.create_task(step); await asyncio.sleep(0)"])
def test_a_name_that_is_finished_or_running_is_refused(server, first):
    message = output(
        server,
        "step = context.step('twice', asyncio.sleep, 0)",
        first,
        "try: await context.step('twice', lambda: 1 / 0)",
        "except ValueError as error: return str(error)",
    )
    assert "'twice' is already running or finished" in message


@pytest.mark.parametrize("name", ["''", "'a\\0'", "'\\ud800'", "'x' * 513", "7"])
def test_a_bad_name_is_refused_before_the_step_runs(server, name):
    attempt = (f"try: await context.step({name}, lambda: 1 / 0)", "except ValueError as error: return str(error)")
    assert "1 to 512 characters" in output(server, *attempt)
