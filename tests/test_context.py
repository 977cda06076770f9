"""What a handler can see and do through its context."""

import pytest

from tests.support.calls import call, events, new_id, script
from tests.support.postgres import connect
from tests.support.shared import MAX_PAYLOAD_BYTES, python, shared_server

TYPES = (
    "import dataclasses, enum, pydantic, types",
    "Kind = enum.Enum('Kind', {'NOTE': 'note', 'FINAL': 'run.completed'})",
    "Text = enum.Enum('Text', {'NOTE': 'note'}, type=str)",
    "Model = pydantic.create_model('Model', __module__='agent', type=(str, 'note'), value=(object, None))",
    "Data = dataclasses.make_dataclass('Data', ['type'])",
)


@pytest.fixture(scope="module")
def started(postgres, tmp_path_factory):
    with shared_server(postgres, tmp_path_factory.mktemp("shared")) as started:
        yield started


@pytest.fixture
def server(started):
    return started[0]


def run(server, *lines):
    """The output of a handler with this body, and the events that it emitted."""
    invocation = call(server, python(*TYPES, *lines)).json()
    assert invocation["status"] == "completed", server.log()[-2000:]
    return invocation["output"], events(server, invocation["id"])[1:-1]


def test_the_context_describes_the_call(server):
    id = new_id()
    seen = call(server, script(), id=id.upper(), session_id=" Chat 1 ", metadata={"team": "a"}).json()["output"]
    assert seen == {
        "pid": seen["pid"],
        "invocation_id": id,
        "session_id": " Chat 1 ",
        "attempt": 1,
        "is_recovery": False,
        "recovery_reason": None,
        "owner": "",
        "metadata": {"team": "a"},
    }


def test_a_session_is_never_inferred(server):
    seen = call(server, script(session_id="in the input")).json()["output"]
    assert (seen["session_id"], seen["metadata"]) == (None, {})


def test_an_event_is_committed_when_emit_returns(started):
    server, url = started
    output, _ = run(
        server,
        f"from {connect.__module__} import connect",
        f"with connect({url!r}) as db:",
        " id = await context.emit({})",
        " query = 'select max(id) from events where invocation_id = %s'",
        " return [id, db.execute(query, [context.invocation_id]).fetchone()['max']]",
    )
    assert output == [2, 2]


def test_both_forms_of_emit_share_one_order(server):
    ids, emitted = run(server, "return [await context.emit({'n': n}, wait=n == 2) for n in range(5)]")
    assert ids == [2, 3, 4, 5, 6]
    assert [(event.id, event.data["n"]) for event in emitted] == list(zip(ids, range(5), strict=True))


def test_concurrent_emits_each_get_the_id_of_their_own_event(server):
    ids, emitted = run(server, "return await asyncio.gather(*(context.emit({'n': n}) for n in range(50)))")
    assert {event.id: event.data["n"] for event in emitted} == dict(zip(ids, range(50), strict=True))


def test_an_event_is_stored_as_it_was_when_emitted(server):
    _, emitted = run(server, "event = {'n': 1}", "await context.emit(event, wait=False)", "event['n'] = 2")
    assert emitted[0].data == {"n": 1}


@pytest.mark.parametrize(
    "event",
    [
        "Model()",
        "Data('note')",
        "types.MappingProxyType({'type': 'note'})",
        "{'type': Text.NOTE}",
        "{'type': Kind.NOTE}",
    ],
)
def test_an_event_is_named_by_the_type_in_its_json_form(server, event):
    _, [stored] = run(server, f"await context.emit({event})")
    assert stored.type == stored.data["type"] == "note"


@pytest.mark.parametrize(
    ("event", "kind", "cause"),
    [
        ("'text'", "TypeError", "JSON object"),
        ("[{}]", "TypeError", "JSON object"),
        ("{'type': 'run.mine'}", "ValueError", "run."),
        ("{'type': Kind.FINAL}", "ValueError", "run."),
        ("Data('run.failed')", "ValueError", "run."),
        ("{'a': float('nan')}", "ValueError", "NaN"),
        ("Model(value=float('nan'))", "ValueError", "NaN"),
        ("{'a': object()}", "ValueError", "cannot be stored"),
        ("Data(object())", "ValueError", "cannot be stored"),
        (f"{{'a': 'x' * {MAX_PAYLOAD_BYTES}}}", "ValueError", "max_payload_bytes"),
    ],
)
def test_a_refused_event_raises_and_leaves_no_gap(server, event, kind, cause):
    attempt = ("try:", f" await context.emit({event}, wait=False)", f"except {kind} as error:")
    (message, id), emitted = run(server, *attempt, " return [str(error), await context.emit({})]")
    assert cause in message
    assert [event.id for event in emitted] == [id] == [2]


def test_a_handler_reads_back_its_events_even_those_not_waited_for(server):
    (first, later), _ = run(
        server,
        "for n in range(600): await context.emit({'n': n}, wait=False)",
        "async def read(after): return [[e.id, e.attempt, e.data] async for e in context.events(after)]",
        "return [await read(0), await read(600)]",
    )
    assert first == [[1, 1, {"type": "run.started", "attempt": 1}], *([n + 2, 1, {"n": n}] for n in range(600))]
    assert later == first[-1:]


def test_emitting_while_reading_events_does_not_loop_for_ever(server):
    _, emitted = run(server, "async for event in context.events(): await context.emit({'saw': event.id})")
    assert [event.data for event in emitted] == [{"saw": 1}]


def test_a_context_stores_nothing_after_its_handler_has_returned(server):
    run(server, "left_behind.add(context)")
    late = ("try: await left_behind.pop().emit({})", "except RuntimeError as error: return str(error)")
    assert "its handler has returned" in run(server, *late)[0]


def test_a_thread_emits_through_the_handlers_loop_and_no_other(server):
    (id, message), _ = run(
        server,
        "loop = asyncio.get_running_loop()",
        "def work():",
        " id = asyncio.run_coroutine_threadsafe(context.emit({}), loop).result()",
        " try: asyncio.run(context.emit({}))",
        " except RuntimeError as error: return [id, str(error)]",
        "return await asyncio.to_thread(work)",
    )
    assert id == 2
    assert "run_coroutine_threadsafe" in message
