"""The SQL functions as tests call them. An attempt is any mapping with `key` and `attempt`, such as a claim."""

import json
import secrets
import uuid

from psycopg.sql import SQL, Identifier, Placeholder

WORKER = "w1"
STALE_AFTER = 600  # so long that a slow machine ages nothing by itself


def request(session=None, input="[]", **fields):
    """`input` is JSON text, so that a test decides its spelling."""
    defaults = {"id": str(uuid.uuid4()), "owner": "", "metadata": {}, "priority": 0, "timeout": None}
    return {**defaults, "on_busy": "enqueue", "session_id": session, "input": input, **fields}


def pinned(pin, holder=WORKER):
    """The fields of a request whose caller's token `holder` keeps."""
    return {"holder": holder, "pin": pin}


def fence(attempt):
    return {"key": attempt["key"], "attempt": attempt["attempt"]}


def keys(rows):
    return [row["key"] for row in rows]


def appending(attempt, *ids, data='{"type": "tick"}'):
    return {**fence(attempt), "events": [{"id": id, "type": "tick", "data": data} for id in ids]}


def ending(attempt, result='"done"', status="completed", traceback=None):
    """With no result, the report of a handler that was stopped."""
    http_status = 200 if status == "completed" else 500
    outcome = {"status": status, "http_status": http_status, "result": result, "traceback": traceback}
    return {**fence(attempt), "outcome": None if result is None else outcome}


def suspending(attempt, *topics, seen=0, until=None):
    """The report of a handler that waits for these letters or for a time, and that has seen so many letters."""
    waits = [{"kind": topic.partition(":")[0], "name": "n", "until": None} for topic in topics]
    waits += [{"kind": "sleep", "name": "nap", "until": until}] if until else []
    outcome = {"status": "waiting", "waiting_for": waits, "awaited": topics, "last_letter": seen, "retry_after": None}
    return {**fence(attempt), "outcome": outcome}


def retrying(attempt, seconds=3600):
    return {**fence(attempt), "outcome": {"status": "waiting", "retry_after": seconds, "traceback": "Traceback"}}


def entry(id, **fields):
    return {"id": id, "is_nested": False, **fields}


def spawning(name, asked=None, detach=False):
    asked = asked or request()
    return {"entry": entry(f"child::{name}", child=asked["id"]), "is_detached": detach, "request": asked}


def duty(agent="", **fields):
    defaults = {"runs": True, "can_recover": True, "is_public": True, "max_active": None, "max_active_per_owner": None}
    return {"agent": agent, **defaults, **fields}


class Engine:
    def __init__(self, db):
        self.db = db

    def call(self, function, *arguments):
        placeholders = SQL(", ").join(Placeholder() * len(arguments))
        query = SQL("select to_json({}({}))").format(Identifier(*function.split(".")), placeholders)
        return self.value(query, *(None if argument is None else str(argument) for argument in arguments))

    def value(self, query, *arguments):
        return self.column(query, *arguments)[0]

    def column(self, query, *arguments):
        return [next(iter(row.values())) for row in self.db.execute(query, arguments or None)]

    def accept(self, *requests, slots=0, full=False, worker=WORKER, token=None, idle=0, owner_limit=None):
        offer = (worker, token or _token(), slots)
        return self.call("accept_invocations", json.dumps(requests), *offer, full, idle, True, owner_limit)

    def verdicts(self, *requests, **options):
        return [receipt["verdict"] for receipt in self.accept(*requests, **options)["receipts"]]

    def enqueue(self, session=None, **fields):
        """Accepts one request without starting it, and returns its key."""
        return self.accept(request(session, **fields))["receipts"][0]["key"]

    def start(self, session=None, worker=WORKER, **fields):
        """Accepts one request that starts at once, and returns its claim."""
        (claim,) = self.accept(request(session, **fields), slots=1, worker=worker)["claims"]
        return claim

    def claim(self, slots=100, worker=WORKER, token=None, can_recover=True):
        return self.call("claim_invocations", worker, token or _token(), slots, can_recover)

    def append(self, *appends, worker=WORKER):
        return self.call("append_events", json.dumps(appends), worker)

    def save_step(self, attempt, name, result="1"):
        return self.call("save_steps", json.dumps([{**fence(attempt), "name": name, "result": result}]))

    def finish(self, *endings, slots=0, worker=WORKER, token=None, capped=0):
        return self.call("finish_attempts", json.dumps(endings), worker, token or _token(), slots, capped)

    def update(self, attempt, *, seen=0, entries=(), spawns=(), taking=None, slots=0, worker=WORKER, token=None):
        """Sends one update of a journal. Its reply comes with the claims, and is None if the attempt is refused."""
        update = {"last_letter": seen, "entries": entries, "spawns": spawns, "taking": taking, "waiting_for": None}
        answer = self.call("update_journals", json.dumps([fence(attempt) | update]), worker, token or _token(), slots)
        return answer["replies"][0] and {**answer["replies"][0], "claims": answer["claims"]}

    def spawn(self, parent, name="child", session=None, detach=False, **fields):
        """Spawns a child that starts at once, and returns its claim."""
        spawn = spawning(name, request(session, **fields), detach)
        (claim,) = self.update(parent, spawns=[spawn], slots=1)["claims"]
        return claim

    def show_wait(self, attempt, waiting):
        """Says whether the attempt waits in memory. Returns whether it has a place, and so may go on."""
        shown = [{"kind": "signal", "name": "go", "until": None}] if waiting else None
        update = fence(attempt) | {"last_letter": 0, "entries": [], "spawns": [], "waiting_for": shown}
        return self.call("update_journals", json.dumps([update]), WORKER, _token(), 0)["replies"][0]["has_place"]

    def take_steering(self, attempt, call=1):
        """The inputs that this call of steering() gets, or None if the attempt is refused."""
        topic = f"steering:::{call}"
        reply = self.update(attempt, taking={"entry": entry(topic), "keys": None})
        return reply and [letter["value"] for letter in reply["letters"] if letter["topic"] == topic]

    def signal(self, invocation, name="go", value="1", id=None):
        """As the HTTP route sends it. Returns the verdict."""
        signal = {"id": id or str(uuid.uuid4()), "name": name, "value": value}
        signal |= {"invocation_id": invocation["id"], "owner": invocation["owner"]}
        return self.call("accept_signals", json.dumps([signal]))[0]

    def signal_in_sql(self, invocation, name="go", value="1"):
        return self.value("select signal(%s, %s, %s::json, %s)", invocation["id"], name, value, invocation["owner"])

    def deliver(self):
        """One round of the loop that wakes invocations. Returns the seconds until the next."""
        return self.chore("wake_waiting")

    def letters(self, key):
        """The topic and the value of those that have been delivered."""
        return [(letter["topic"], letter["value"]) for letter in self.call("read_journal", key)["letters"]]

    def cancel(self, *keys):
        return self.call("cancel_invocations", _array(keys))

    def beat(self, *attempts, worker=WORKER, tokens=(), stale_after=STALE_AFTER, **more):
        state = {"id": worker, "heartbeat_interval": 1, "stale_after": stale_after, "concurrency": 9, "draining": False}
        state |= more
        return self.call("record_heartbeat", json.dumps(state), json.dumps(list(map(fence, attempts))), _array(tokens))

    def enlist(self, *duties, worker=WORKER, schedules=None, **more):
        """A heartbeat of today's format. The first one says which agents and schedules the worker has."""
        state = {"id": worker, "heartbeat_interval": 1, "stale_after": STALE_AFTER, "concurrency": 9, "active": 0}
        state |= {"draining": False, "format": 2, "duties": duties, "schedules": schedules or {}, **more}
        return self.call("renew_worker", json.dumps(state))

    def chore(self, name, limit=100):
        return self.call(name, limit)

    def fail_stranded(self, judge="judge", limit=100):
        return self.call("fail_stranded", judge, limit)

    def spent(self, *pins, worker=WORKER):
        return self.call("spent_pins", worker, _array(pins))

    def read(self, key, *include):
        return self.call("read_invocation", key, _array(include))

    def status(self, key):
        return self.read(key)["status"]

    def events(self, key, after=0, max_bytes=1_000_000):
        return self.call("read_events", key, after, max_bytes)

    def types(self, key):
        return [event["type"] for event in self.events(key)]

    def outcomes(self, key):
        return [attempt["outcome"] for attempt in self.read(key, "attempts")["attempts"]]

    def rewind(self, key, column, seconds):
        """Stands in for the passing of time, by moving one of an invocation's timestamps back."""
        query = SQL("update _queue set {0} = {0} - make_interval(secs => %s) where key = %s")
        self.db.execute(query.format(Identifier(column)), (seconds, key))

    def make_steady(self, worker="judge", seconds=STALE_AFTER):
        """Registers a worker whose heartbeats have been on time for `seconds`."""
        self.beat(worker=worker)
        query = "update _workers set steady_since = heartbeat_at - make_interval(secs => %s) where id = %s"
        self.db.execute(query, (seconds, worker))

    def take_over(self):
        return self.call("release_stale", "judge", 100)

    def crash(self, attempt):
        """Lets an attempt's heartbeat go stale, and has another worker notice."""
        self.rewind(attempt["key"], "heartbeat_at", STALE_AFTER + 1)
        self.make_steady()
        assert self.take_over() == 1


def _token():
    return secrets.randbits(63)


def _array(items):
    return "{" + ",".join(map(str, items)) + "}"
