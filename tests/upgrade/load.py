"""Clients that keep calling while something happens to their servers."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.calls import call, new_id, stream, submit
from tests.upgrade.versions import caller, wait_for, wait_until

OWNER = "load"


def _wait(user, input, **fields):
    reply = call(user, input, **fields)
    assert reply.status_code == 200, reply.text


def _stream(user, input, **fields):
    with stream(user, input, **fields) as events:
        seen = [(event.id, event.type) for event in events]
    assert seen == [(1, "run.started"), (2, "worked"), (3, "run.completed")]


class Load:
    """A context manager with three clients, each sending numbered turns to a session of its own, without retries.

    A client takes the modes and the `servers` in turn. The list may grow meanwhile.
    """

    def __init__(self, site, server):
        self.servers = [server]
        self._site = site
        self._sent = {new_id(): [] for _ in range(3)}
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(len(self._sent))

    def __enter__(self):
        self._clients = [self._pool.submit(self._keep_calling, session) for session in self._sent]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()

    def _keep_calling(self, session):
        users = {}
        for turn, send in enumerate(itertools.cycle([submit, _wait, _stream])):
            server, id = self.servers[turn % len(self.servers)], new_id()
            user = users.get(server) or users.setdefault(server, caller(server, OWNER))
            send(user, {"turn": turn, "steps": ["work"], "items": [turn]}, id=id, session_id=session)
            self._sent[session].append(id)
            if self._stopping.wait(0.02):  # leaves some of the processor to what is being tested
                return

    def let_run(self):
        """Waits until every client has made six more calls, which is each mode on each of two servers."""
        goals = [(ids, len(ids) + 6) for ids in self._sent.values()]
        wait_until(lambda: any(each.done() for each in self._clients) or all(len(ids) >= n for ids, n in goals))

    def assert_unharmed(self, db):
        """No client met an error, and every turn ran once, alone in its session and in the order sent."""
        for client in self._clients:
            client.result()
        for session, ids in self._sent.items():
            wait_for(caller(self.servers[-1], OWNER), ids[-1])
            turns = range(len(ids))
            rows = db.execute("select status, attempt from invocations where session_id = %s", [session])
            assert rows.fetchall() == [{"status": "completed", "attempt": 1}] * len(ids)
            assert self._site.ledger(session) == [f"{edge} {turn}" for turn in turns for edge in ("start", "end")]
            items = "select item from agentkit_memory.transcripts where session_id = %s order by position"
            assert [row["item"] for row in db.execute(items, [session])] == list(turns)
