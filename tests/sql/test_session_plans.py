"""Listing, loading and following cost the same among many sessions and messages, with plans from empty tables."""

import json

import pytest

from tests.sql.engine import ending
from tests.sql.test_plans import Metered

LAST = 2**62
MAX_ROWS, MAX_BLOCKS = 250, 900
"""For a page of 5. The smallest scan would read 10,000 rows."""

# Half of the sessions are the listed owner's. "long" has 10,000 turns that came by HTTP, and then 10,000 from SQL.
LOAD = """
    insert into _invocations (key, id, priority, owner, session_id, metadata, input, position)
    select key, lpad(to_hex(key), 32, '0')::uuid, 0, case when key < 21000 or key % 2 = 0 then '' else 'o' || key end,
           case when key < 21000 then 'long' else key::text end, '{}', '"hi"',
           case when key between 11000 and 20999 then key + 100000 end
    from generate_series(1000, 60999) key;
    insert into _results (key, event_id, attempt, http_status, status, result)
    select key, 2, 1, 200, 'completed', '1' from generate_series(1000, 60999) key;
    insert into _sessions (owner, session_id, created_at, used_at)
    select owner, session_id, now(), now() - max(key) * interval '1 s'
    from _invocations where key >= 1000 group by 1, 2;
    select setval('_serial', 200000);

    insert into agentkit_memory._sessions (owner, session_id, used_at)
    select owner, session_id, used_at + interval '1 ms' from _sessions on conflict do nothing;
    insert into agentkit_memory._items (session, item)
    select key, '{"role": "user", "content": "hi"}' from agentkit_memory._sessions,
        generate_series(1, case when session_id = 'long' then 10000 else 1 end);
    insert into agentkit_memory._interrupts (session, id, name, owner, asked_at)
    select key, 'q', '', owner, used_at from agentkit_memory._sessions where key % 3 = 0;
    insert into agentkit_memory._memories (owner, actor, content, words)
    select '', 'a' || n % 2, n::text, '' from generate_series(1, 20000) n;
"""


def exercise(engine):
    engine.finish(ending(engine.start("new")))
    for owner in ("", "o21001", "nobody", None):
        page = engine.call("list_sessions", owner, "{}", 5)
        engine.call("list_sessions", owner, json.dumps(page["next"] or {}), 5)
        page = engine.call("agentkit_memory.list_interrupts", owner, None, "{}", 5, 10**6)
        engine.call("agentkit_memory.list_interrupts", owner, None, json.dumps(page["next"] or {}), 5, 10**6)
    engine.call("agentkit_memory.list_interrupts", "", "long", "{}", 5, 10**6)
    page = engine.call("agentkit_memory.list_memories", "", "a0", "{}", 5)
    engine.call("agentkit_memory.list_memories", "", "a0", json.dumps(page["next"] or {}), 5)
    for position in (0, 5000, 115000, LAST):
        engine.call("read_session", "", "long", position, 5, 10**6)
        engine.call("read_turns", "", "long", position, 5, 10**6)
        engine.call("read_next_turns", "", "long", position, 5)
    engine.call("read_session_progress", json.dumps([["", "long", None]]))
    engine.call("expire_sessions", "1000 days", None)
    assert engine.call("delete_invocation", engine.finished("other")["id"], "", True) == "deleted"
    assert engine.call("delete_conversation", "", "new", True) == "deleted"
    engine.finished("theirs", owner="leaver")
    assert engine.call("erase_batch", "leaver", engine.call("erase_batch", "leaver", 0)) is None


class Sessions(Metered):
    def finished(self, session_id, **fields):
        claim = self.start(session_id, **fields)
        self.finish(ending(claim))
        return claim


@pytest.mark.parametrize("start", ["new", pytest.param("analysed empty", marks=pytest.mark.slow)])
def test_calls_touch_few_rows_among_40000_sessions_and_20000_turns_of_one(engine, start):
    while engine.call("catalogue_sessions", 100):
        pass
    if start == "analysed empty":
        engine.db.execute("vacuum analyze")
    exercise(Sessions(engine.db))
    engine.db.execute(LOAD)
    for _ in ("with the plans made before", "with new plans"):
        metered = Sessions(engine.db)
        exercise(metered)
        costly = {name: m for name, m in metered.most.items() if m["rows"] > MAX_ROWS or m["blocks"] > MAX_BLOCKS}
        assert not costly, str(costly)
        engine.db.execute("analyze")
