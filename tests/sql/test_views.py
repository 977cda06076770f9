import json
import uuid

import psycopg
import pytest

from tests.sql.engine import WORKER, appending, ending
from tests.sql.test_schedules import put
from tests.sql.test_signal import WAITS, suspend
from tests.support.postgres import connect

VIEWS = ["agents", "attempts", "events", "invocations", "schedules", "sessions", "signals", "steps", "usage", "workers"]

SHOWN_AS = {
    r'"a\u0000b"': "a\ufffdb",
    r'{"\u0000": 1}': {"\ufffd": 1},
    r'"\ud800"': "\ufffd",
    r'"\uDC00"': "\ufffd",
    r'"\ude00\ud83d"': "\ufffd\ufffd",
    r'"\ud83d\uD83D\uDE00\ude00"': "\ufffd😀\ufffd",
    r'"\ud83d\u0000\ude00"': "\ufffd\ufffd\ufffd",
    r'"\\u0000 \\U"': r"\u0000 \U",
    r'"\\\u0000"': "\\\ufffd",
    r'"\\ud83d\ude00"': "\\ud83d\ufffd",
    r'"\ud83d\\ude00"': "\ufffd\\ude00",
    r'["\\", "\"\n"]': ["\\", '"\n'],
    f"[{10**400}, 1e300, 1.5]": [10**400, 10**300, 1.5],
}


def run_with(engine, text):
    """Stores `text` as input, event, step, signal, output and error, and returns a query of all that show it."""
    good, bad = engine.start(input=text), engine.start()
    engine.append(appending(good, 2, data=text))
    engine.save_step(good, "step", text)
    engine.db.execute("select signal(%s, 'go', %s::json)", [good["id"], text])
    engine.finish(ending(good, text), ending(bad, text, "failed"))
    return f"""
        select unnest(array[input, output]) from invocations where id = '{good["id"]}'
        union all select error from invocations where id = '{bad["id"]}'
        union all select coalesce(data -> 'output', data) from events where invocation_id = '{good["id"]}' and id > 1
        union all select result from steps where invocation_id = '{good["id"]}'
        union all select value from signals where invocation_id = '{good["id"]}'
    """


def record_usage(engine, claim):
    counts = dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"), 1)
    event = {"id": 2, "type": "usage", "data": json.dumps({"type": "usage", "model": "m", **counts})}
    engine.append({"key": claim["key"], "attempt": claim["attempt"], "events": [event]})


def test_every_public_view_and_column_has_a_comment(engine):
    described = engine.db.execute("""
        select relname, attname, obj_description(c.oid, 'pg_class') as view, col_description(c.oid, attnum) as column
        from pg_class c join pg_attribute on attrelid = c.oid
        where relnamespace = 'agentkit'::regnamespace and relkind = 'v' and not starts_with(relname, '_')
    """).fetchall()
    assert sorted({row["relname"] for row in described}) == VIEWS
    assert [row for row in described if not (row["view"] and row["column"])] == []


@pytest.mark.parametrize("text", SHOWN_AS, ids=range(len(SHOWN_AS)))
def test_what_jsonb_cannot_hold_is_replaced_and_the_rest_kept(engine, text):
    assert engine.column(run_with(engine, text)) == [SHOWN_AS[text]] * 7


def test_a_payload_made_of_escapes_does_not_take_quadratic_time(engine):
    engine.start(input=json.dumps("\0\ude00😀" * 50_000))
    engine.db.execute("set statement_timeout = '20s'")
    assert engine.value("select input = to_jsonb(%s::text) from invocations", "\ufffd\ufffd😀" * 50_000)


def test_the_views_describe_a_session_in_progress(engine):
    failed = engine.start("s", owner="ann")
    engine.finish(ending(failed, '{"code": "X"}', "failed", traceback="Traceback"))
    active = engine.start("s", owner="ann")
    engine.enqueue("s", owner="ann")
    engine.beat(active)

    def rows(query):
        return [tuple(row.values()) for row in engine.db.execute(query)]

    assert rows("select status, attempt, output, error, heartbeat_at is null from invocations order by created_at") == [
        ("failed", 1, None, {"code": "X"}, True),
        ("active", 1, None, None, False),
        ("queued", 0, None, None, True),
    ]
    assert rows("select owner, worker, outcome, traceback from attempts order by started_at") == [
        ("ann", WORKER, "failed", "Traceback"),
        ("ann", WORKER, None, None),
    ]
    assert rows("select session_id, owner, active_invocation_id::text, queued, invocations from sessions") == [
        ("s", "ann", active["id"], 1, 3)
    ]
    assert rows("select id, alive, active from workers") == [(WORKER, True, 1)]


def test_the_views_describe_a_wait(engine):
    engine.beat(version="7")
    claim = engine.start("s")
    engine.enqueue("s")
    suspend(engine, claim)

    def rows(query):
        return [tuple(row.values()) for row in engine.db.execute(query)]

    assert rows("select status, waiting_for from invocations order by created_at") == [
        ("queued", WAITS),
        ("queued", []),
    ]
    assert rows("select outcome, version from attempts") == [("suspended", "7")]
    assert rows("select active_invocation_id, waiting_invocation_id::text, queued from sessions") == [
        (None, claim["id"], 1)
    ]
    assert rows("select version from workers") == [("7",)]


def test_a_role_with_only_usage_and_select_reads_every_view_and_nothing_else(engine, postgres):
    run_with(engine, r'"\u0000"')
    record_usage(engine, engine.start("s"))
    engine.beat()
    put(engine)
    role = f"reader_{uuid.uuid4().hex}"
    postgres.execute("create role {}", role)
    engine.db.execute(f"grant usage on schema agentkit to {role}; grant select on {', '.join(VIEWS)} to {role}")
    with connect(postgres.url(engine.db.info.dbname)) as reader:
        reader.execute(f"set role {role}")
        for view in VIEWS:
            assert reader.execute(f"select * from {view}").fetchall()
        for private in ("select * from _queue", "select * from _standings"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                reader.execute(private)
        executable = """
            select proname from pg_proc
            where pronamespace = 'agentkit'::regnamespace and has_function_privilege(oid, 'execute')
        """
        assert reader.execute(executable).fetchall() == []
