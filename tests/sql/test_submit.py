"""submit() and cancel() in a user's transaction, with the engine's side played by hand."""

import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import errors
from psycopg.sql import SQL, Identifier
from psycopg.types.json import Json, Jsonb

from agentkit.settings import Settings
from agentkit.store.migrations.migrate import migrate
from agentkit.store.migrations.schema import register_agent
from tests.sql.engine import appending, ending, keys, request
from tests.support.calls import new_id
from tests.support.waiting import wait_until

ID = "00000000-0000-4000-8000-000000000001"


def nested(depth):
    return '{"a": ' * (depth // 2) + "[" * (depth - depth // 2) + "]" * (depth - depth // 2) + "}" * (depth // 2)


def submit(engine, input="[]", **arguments):
    arguments = {"id": ID, "input": input, **arguments}
    return engine.value(f"select submit({', '.join(f'{name} => %s' for name in arguments)})", *arguments.values())


def admit(engine):
    while engine.chore("admit_submitted", 256):
        pass


def test_arguments_reach_the_attempt_by_name_or_position(engine):
    tags = Jsonb({"k": "v"})
    assert submit(engine, '{"b": 1, "a": 2}', metadata=tags, timeout=600, priority=1, owner="ann", session_id="s")
    engine.db.execute(f"""select submit('{ID}', '{{"b": 1, "a": 2}}', 's', 'bob', 2, 600, '{{"k": "v"}}')""")
    assert engine.claim() == []
    admit(engine)

    claims = engine.claim()
    assert [claim["owner"] for claim in claims] == ["bob", "ann"]
    for claim in claims:
        assert (claim["id"], claim["session_id"], claim["metadata"]) == (ID, "s", {"k": "v"})
        assert claim["input"] == '{"b": 1, "a": 2}'
        assert 0 < claim["seconds_left"] <= 600


def test_input_is_json_jsonb_or_text_and_all_repeat_each_other(engine):
    for input in ["""'{"a": [1]}'""", *(f"""'{{"a":[1.0]}}'::{type}""" for type in ("json", "jsonb", "varchar"))]:
        assert engine.value(f"select submit('{ID}', {input})") == "queued"
    for input in (Json({"a": [1]}), Jsonb({"a": [1]}), '\ufeff{"a": [1]}\r\n'):
        assert submit(engine, input, session_id=None, priority=None, timeout=None, metadata=None) == "queued"
    assert engine.column("select input from invocations") == [{"a": [1]}]


def test_values_at_the_limits_are_kept_and_shown(engine):
    inputs = [nested(200), json.dumps(["[" * 500 + '\\"{', "1e999\\", [[]] * 500]), "9" * 4300, "[1e308, -1E-308]"]
    tags = Jsonb({f"{n:064}": "😀" * 512 for n in range(32)})
    session = "".join(chr(0x10000 + n * 2003) for n in range(512))
    for input in [*inputs, r'{"\u0000": "\ud800"}', "null"]:
        id = new_id()
        submit(engine, input, id=id, session_id=session, owner="é" * 256, metadata=tags, timeout=1e9)
        assert engine.call("find_invocation", id, "é" * 256, "{input}")["input"] == input
    assert engine.value("select count(input) from invocations") == 6


def test_a_bad_argument_is_refused_by_name(engine):
    engine.db.execute("update _agent set max_payload_bytes = 1000000")
    refusals = [
        ({"id": None}, "id must not be NULL"),
        ({"input": None}, "input must not be NULL"),
        ({"input": 5}, "input must be json, jsonb or JSON text"),
        *(({"input": text}, "input is not valid JSON") for text in ("hello", "", "NaN", '{"a": 1')),
        ({"input": json.dumps("é" * 500_000, ensure_ascii=False)}, r"input is 1000002 bytes .* max_payload_bytes"),
        *(({"input": nested(depth)}, "input is nested more than 200") for depth in (201, 200_000)),
        ({"input": f'{{"a": {nested(200)}, "a": 1}}'}, "input is nested more than 200"),
        *(
            ({"input": f"[{number}]"}, "input has a number out of range")
            for number in ("1e309", "-1E+999999", "0e-999999", "9" * 4301, "9" * 400 + ".5", "0." + "1" * 20_000)
        ),
        *(({"session_id": text}, "session_id must have 1 to 512") for text in ("", "s" * 513)),
        *(({"owner": text}, "owner must be text of at most 512") for text in (None, "é" * 257)),
        *(({"timeout": seconds}, "timeout must be above 0") for seconds in (0, -1, 2e9, float("nan"), float("inf"))),
        ({"metadata": "[]"}, "metadata must be a JSON object"),
        ({"metadata": Jsonb({str(n): "" for n in range(33)})}, "metadata must have at most 32"),
        *(({"metadata": Jsonb({key: "v"})}, "metadata keys must") for key in ("", "k" * 65)),
        *(({"metadata": Jsonb({"k": value})}, "metadata values must") for value in (1, None, "v" * 513)),
    ]
    for arguments, message in refusals:
        with pytest.raises(errors.InvalidParameterValue, match=message):
            submit(engine, **arguments)
    assert engine.value("select count(*) from invocations") == 0


def test_a_repeat_returns_the_status_and_another_request_conflicts(engine):
    claim = engine.start("s", id=ID, input='{"a": 1, "b": "é"}')
    assert submit(engine, r'{"b":"\u00e9","a":1}', session_id="s", priority=9) == "active"
    engine.finish(ending(claim))
    assert submit(engine, '{"a": 1, "b": "é"}', session_id="s") == "completed"
    for input, session in [("2", "s"), ('{"a": 1, "b": "é"}', None)]:
        with pytest.raises(errors.UniqueViolation, match="ID_CONFLICT"):
            submit(engine, input, session_id=session)
    assert submit(engine, "2", owner="ann") == "queued"


def test_a_rollback_leaves_nothing(engine):
    claim = engine.start()
    with engine.db.transaction(force_rollback=True):
        submit(engine)
        engine.value("select cancel(%s)", claim["id"])
    assert engine.column("select key from _queue union all select key from _invocations") == [claim["key"]] * 2
    assert engine.chore("apply_cancel_requests") == 0
    assert submit(engine, '"another"') == "queued"


def test_only_a_commit_wakes_the_workers_and_once(engine, rival):
    rival.db.execute("listen agentkit")
    with engine.db.transaction():
        engine.db.execute("select submit(gen_random_uuid(), '1') from generate_series(1, 3)")
    engine.value("select cancel(id) from invocations")
    engine.db.execute("notify agentkit, 'end'")
    assert [note.payload.split()[0] for note in rival.db.notifies(timeout=30, stop_after=3)] == ["chores"] * 2 + ["end"]


def test_an_open_transaction_holds_up_no_call_of_the_engine(engine, rival):
    old, head = engine.start(), engine.start("s")
    engine.finish(ending(old))
    follower = engine.enqueue("s")
    with rival.db.transaction():
        submit(rival, session_id="s")
        assert submit(rival, id=head["id"], session_id="s") == "active"
        assert rival.value("select cancel(%s)", head["id"]) == "active"
        assert rival.value("select purge('0')") == 1

        # Any of these would raise after 100 ms of waiting.
        assert engine.append(appending(head, 2))
        assert engine.save_step(head, "step")
        engine.crash(head)
        (successor,) = engine.finish(ending(*engine.claim()), slots=1)["claims"]
        assert successor["key"] == follower
        assert engine.verdicts(request("s", on_busy="interrupt")) == ["created"]
        assert engine.chore("admit_submitted") == engine.chore("apply_cancel_requests") == 0
        assert engine.call("purge_finished", "0", 100) == 1
    assert engine.chore("admit_submitted") == engine.value("select count(*) from _cancel_requests") == 1
    assert engine.chore("apply_cancel_requests") == engine.value("select count(*) from _cancel_requests") == 0


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_snapshot_in_which_the_session_is_still_busy_strands_nothing(engine, rival, level):
    head = engine.start("s")
    with rival.db.transaction():
        rival.db.execute(f"set transaction isolation level {level}")
        assert rival.column("select status from invocations") == ["active"]
        engine.finish(ending(head))
        assert submit(rival, session_id="s") == "queued"
        assert rival.value("select cancel(%s)", head["id"]) == "active"
    admit(engine)
    engine.chore("apply_cancel_requests")
    assert [claim["id"] for claim in engine.claim()] == [ID]
    assert engine.status(head["key"]) == "completed"


def test_an_id_stored_after_the_snapshot_asks_for_a_retry(engine, rival):
    with pytest.raises(errors.SerializationFailure), rival.db.transaction():
        rival.db.execute("set transaction isolation level repeatable read; select 1")
        engine.enqueue(id=ID)
        submit(rival)
    assert submit(rival) == "queued"


@pytest.mark.parametrize("rollback", [False, True])
def test_a_second_submit_of_an_id_waits_for_the_first_however_long(engine, rival, rollback):
    waited = "select from pg_locks where pid = %s and waitstart < clock_timestamp() - interval '0.3 s'"
    pid = rival.db.info.backend_pid
    with ThreadPoolExecutor(1) as pool:
        with engine.db.transaction(force_rollback=rollback):
            submit(engine)
            second = pool.submit(submit, rival)
            wait_until(lambda: second.done() or engine.db.execute(waited, [pid]).rowcount)
            assert not second.done(), second.result()
        assert second.result() == "queued"
    assert engine.value("select count(*) from _queue") == 1


def test_a_session_runs_in_the_order_of_commits_and_then_of_calls(engine, rival):
    with rival.db.transaction():
        rival.db.execute("select submit(gen_random_uuid(), n::text, 's') from generate_series(2, 300) n")
        submit(engine, "1", session_id="s")
        admit(engine)
    admit(engine)
    claims, order = engine.claim(), []
    while claims:
        order += [int(claim["input"]) for claim in claims]
        claims = engine.finish(ending(*claims), slots=9)["claims"]
    assert order == list(range(1, 301))


@pytest.mark.slow
def test_one_statement_submits_50000_sessions_and_all_are_admitted(engine):
    bulk = "select count(submit(gen_random_uuid(), to_json(n), 'session ' || n)) from generate_series(1, 50000) n"
    with engine.db.transaction():
        assert engine.value(bulk) == 50_000
        assert engine.value("select count(*) from pg_locks where pid = pg_backend_pid()") < 50
    admit(engine)
    assert engine.value("select count(*) from _queue where state = 'ready'") == 50_000
    assert [claim["input"] for claim in engine.claim(3)] == ["1", "2", "3"]


def test_the_timeout_setting_applies_even_to_what_was_submitted_before_the_first_start(engine, database_url):
    submit(engine)
    submit(engine, id=new_id(), timeout=9000)
    register_agent(Settings(database_url=database_url, timeout=600))
    admit(engine)
    register_agent(Settings(database_url=database_url))
    submit(engine, id=new_id())
    admit(engine)
    default, own, none = (claim["seconds_left"] for claim in engine.claim())
    assert 0 < default <= 600 < own
    assert none is None


def test_the_callers_search_path_and_temporary_tables_do_not_matter(empty_database_url):
    name = 'My "agent"'
    migrate(Settings(database_url=empty_database_url, schema=name))
    with psycopg.connect(empty_database_url) as user:
        user.execute("set search_path = ''; set standard_conforming_strings = off")
        user.execute("create temp table _invocations (); create temp table _queue (); create temp table _results ()")
        calls = SQL("select {0}.submit(%s, %s), {0}.cancel(%s), {0}.purge('0')").format(Identifier(name))
        assert user.execute(calls, [ID, r'"\""', ID]).fetchone() == ("queued", "queued", 0)


def test_cancel_ends_an_invocation_in_any_state_and_moves_its_session_on(engine):
    active, blocked, last = engine.start("s"), engine.enqueue("s"), engine.enqueue("s")
    ready = engine.enqueue()
    submit(engine)
    found = engine.column("select cancel(id) from _invocations where key <> %s order by key", last)
    assert found == ["active", "queued", "queued", "queued"]
    admit(engine)
    engine.chore("apply_cancel_requests")

    assert [engine.status(key) for key in (active["key"], blocked, ready)] == ["cancelled"] * 3
    assert engine.column("select type from events where invocation_id = %s", ID) == ["run.cancelled"]
    assert keys(engine.finish(ending(active, None), slots=9)["claims"]) == [last]


def test_a_committed_cancel_beats_a_later_result_and_spares_an_earlier_one(engine):
    early, late = engine.start(), engine.start()
    engine.finish(ending(early))
    assert engine.column("select cancel(id) from _invocations order by key") == ["completed", "active"]
    engine.finish(ending(late))
    assert engine.column("select cancel(id) from _invocations order by key") == ["completed", "cancelled"]


def test_cancel_finds_an_id_only_under_its_owner(engine):
    engine.start(id=ID, owner="ann")
    with pytest.raises(errors.NoDataFound, match=f"NOT_FOUND.*{ID}"):
        engine.value("select cancel(%s)", ID)
    assert engine.value("select cancel(owner => 'ann', id => %s)", ID) == "active"


def test_an_invocation_whose_cancel_is_committed_is_not_claimed_before_the_chore_runs(engine):
    waiting, crashed, wanted = request(), engine.start(), request()
    engine.crash(crashed)
    engine.accept(waiting, wanted, slots=0)
    engine.db.execute("select cancel(%s), cancel(%s)", (waiting["id"], crashed["id"]))
    assert [claim["id"] for claim in engine.claim()] == [wanted["id"]]
