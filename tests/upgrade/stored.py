"""Fills a database through the release, and reads it back through the views and HTTP."""

import json
import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.calls import API, call, events, get, new_id, submit
from tests.support.postgres import connect
from tests.upgrade.versions import caller, wait_for, wait_until

FINISHED = ("", "ann")  # the owners whose invocations have all ended
BUSY = "busy"  # the owner of a run in flight, and of those that wait behind it
AWKWARD = {"z": "é 蜂 🐝", "a": [2**70, 0.1, None, {"nul": "\0"}]}

VIEWS = {
    "agentkit.invocations": "owner, id",
    "agentkit.events": "owner, invocation_id, id",
    "agentkit.attempts": "owner, invocation_id, attempt",
    "agentkit.steps": "owner, invocation_id, name",
    "agentkit.sessions": "owner, session_id",
    "agentkit_memory.transcripts": "owner, session_id, position",
    "agentkit_memory.memories": "id",
    "reports.everything": "owner, id",
}

# `*` is expanded when a view is made, so these depend on every column of the release.
OWN_VIEWS = """
    create schema reports;
    create view reports.everything as select * from agentkit.invocations;
    create view reports.events as select * from agentkit.events;
    create view reports.attempts as select * from agentkit.attempts;
    create view reports.steps as select * from agentkit.steps;
    create view reports.sessions as select * from agentkit.sessions;
    create view reports.workers as select * from agentkit.workers;
    create view reports.transcripts as select * from agentkit_memory.transcripts;
    create view reports.memories as select * from agentkit_memory.memories;
"""


@dataclass(frozen=True)
class Unfinished:
    running: str
    queued: list[str]


def fill(site, server):
    """Stores every status, and the user's own views. The run in flight waits at the gate `in-flight`."""
    for owner in FINISHED:
        _fill_finished(caller(server, owner), owner)
    busy = caller(server, BUSY)
    work = {"turn": 0, "steps": ["plan", "search"], "gate": "in-flight", "later_steps": ["write"]}
    running = submit(busy, work, session_id="in-flight", timeout=3600)
    queued = [submit(busy, {"turn": n}, session_id="in-flight", priority=n, metadata={"n": str(n)}) for n in (1, 2)]
    with connect(site.url) as db:
        wait_until(lambda: db.execute("select from steps where invocation_id = %s", [running]).rowcount == 2)
        db.execute(OWN_VIEWS)
        statuses = {row["status"] for row in db.execute("select status from invocations")}
    assert statuses == {"queued", "active", "completed", "failed", "cancelled"}
    return Unfinished(running, queued)


def _fill_finished(user, owner):
    first = {
        "steps": ["plan", "write"],
        "emit": [{"type": "odd", **AWKWARD}, {"untyped": True}],
        "items": [{"role": "user", "content": f"I am {owner!r}"}, AWKWARD, "text"],
        "remember": [f"{owner!r} keeps bees", "Likes tea"],
    }
    # Both owners use this id.
    same = {"id": str(uuid.UUID(int=7)), "metadata": {"source": "test"}, "priority": 3}
    assert call(user, first, session_id="customer-7", **same).status_code == 200
    assert call(user, {"items": [{"role": "assistant", "content": "Hi"}]}, session_id="customer-7").status_code == 200
    assert call(user, {"value": AWKWARD}).status_code == 200
    assert call(user, {"refuse": "No."}).status_code == 418
    assert call(user, {"raise": "broken"}).status_code == 500
    assert call(user, {"gate": "never"}, timeout=0.05).status_code == 504
    started, waiting = (submit(user, {"gate": "never"}, session_id="given-up") for _ in range(2))
    wait_for(user, started, "active")
    for id in (waiting, started):
        assert user.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"
    # This one starts once the cancelled handler has stopped, so the session is at rest after it.
    assert call(user, {}, session_id="given-up").status_code == 200


def through_views(site, *owners):
    with connect(site.url) as db:
        query = "select * from {} where owner = any(%s) order by {}"
        found = {
            view: db.execute(query.format(view, order), [list(owners)]).fetchall() for view, order in VIEWS.items()
        }
    for row in (*found["agentkit.invocations"], *found["reports.everything"]):
        if row["status"] == "active":
            del row["heartbeat_at"]
    return found


def through_http(server, *owners):
    return {owner: _everything_of(caller(server, owner)) for owner in owners}


def _everything_of(user):
    listed = user.http.get(API, params={"include": "input,output"}).json()["invocations"]
    found = {"listed": listed, "remembered": user.http.get("/remembered").json()}
    found["tagged"] = user.http.get(API, params={"metadata": "source:test"}).json()["invocations"]
    for id in (each["id"] for each in listed):
        invocation = get(user, id, include="input,attempts")
        # As text, a payload is compared with its key order, and may gain no field.
        found[id] = {**invocation, **{name: json.dumps(invocation.get(name)) for name in ("input", "output")}}
        if invocation["finished_at"]:
            repeat = call(user, invocation["input"], id=id, session_id=invocation["session_id"])
            found[id]["repeated"] = [repeat.status_code, repeat.json()]
            found[id]["events"] = [vars(event) for event in events(user, id)]
    return found


def without_additions(now, before):
    """`now` without the fields and columns that `before` lacks, since a later version may add those."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {name: without_additions(now[name], before[name]) for name in before if name in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(without_additions, now, before))
    return now


def assert_same(now, before):
    __tracebackhide__ = True
    assert without_additions(now, before) == before


class Roles:
    """The manual's analyst and submitter. Roles belong to the cluster, so these have names of their own."""

    def __init__(self, postgres, site, released_sql):
        self._superuser_url = postgres.url(site.url.rpartition("/")[2])
        self._suffix = uuid.uuid4().hex
        analyst = released_sql("create role agent_analyst") + released_sql("agentkit_memory.transcripts")
        with connect(self._superuser_url) as superuser, connect(site.url) as owner:
            for script in (analyst, released_sql("create role agent_submitter")):
                creation, _, grants = re.sub(r"\bagent_\w+", rf"\g<0>_{self._suffix}", script).partition(";")
                superuser.execute(creation)
                owner.execute(grants)

    @contextmanager
    def connect(self, role):
        with connect(self._superuser_url) as db:
            db.execute(f"set session authorization agent_{role}_{self._suffix}")
            yield db

    def reach(self, role):
        """Every table, view and function of ours that the role may use, whatever a later version calls them."""
        with self.connect(role) as db:
            return [row["right"] for row in db.execute(_REACH)]

    def submit(self, input):
        id = new_id()
        with self.connect("submitter") as db:
            reply = db.execute("select agentkit.submit(%s, %s::json, owner => 'sql')", [id, json.dumps(input)])
            assert reply.fetchone() == {"submit": "queued"}
        return id


_REACH = """
    select privilege || ' ' || relname as right
    from pg_class, unnest('{select, insert, update, delete, truncate}'::text[]) privilege
    where relnamespace::regnamespace::text like 'agentkit%' and has_table_privilege(oid, privilege)
    union
    select 'execute ' || proname from pg_proc
    where pronamespace::regnamespace::text like 'agentkit%' and has_function_privilege(oid, 'execute')
    order by 1
"""
