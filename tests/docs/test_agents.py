"""The examples of agents.md and notices.md, run in this process."""

import asyncio
import json
import threading
from datetime import datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from litestar.testing import TestClient
from standardwebhooks import WebhookVerificationError

from agentkit.testing import serve
from tests.docs.pages import example
from tests.docs.running import call, output_of, run
from tests.support.receiver import SECRET, receiving

NEWSROOM = example("agents.md", "# newsroom.py")
BILLING = example("notices.md", "# billing.py")
RECEIVER = example("notices.md", "# receiver.py")

URLS = [f"https://example.com/{number}" for number in range(5)]  # only text: the example fetches nothing
SUMMARIES = [f"A summary of {url}" for url in URLS]


def test_a_digest_has_the_summaries_of_a_reader_that_callers_cannot_start(database_url):
    with serve(run(NEWSROOM)["app"], database_url=database_url) as agent:
        assert output_of(agent.http, URLS) == SUMMARIES
        assert call(agent.http, URLS[0], agent="reader").status_code == 422
        assert agent.invoke(URLS[0], agent="reader") == SUMMARIES[0]


@pytest.mark.usefixtures("configured")
def test_at_most_three_pages_are_read_at_once(db, wait_until):
    names, released = run(NEWSROOM), threading.Event()

    async def read_slowly(url, context):
        await asyncio.to_thread(released.wait, 30)
        return await names["read"](url, context)

    def readers():
        return db.execute("select active, queued from agents where name = 'reader'").fetchone()

    names["reader"]._handlers["invoke"] = read_slowly
    with TestClient(names["app"]) as http:
        try:
            id = call(http, URLS, background=True).json()["id"]
            wait_until(lambda: readers() == {"active": 3, "queued": 2})
        finally:
            released.set()
        assert output_of(http, URLS, id=id) == SUMMARIES


@pytest.mark.usefixtures("configured")
def test_a_digest_starts_at_seven_in_paris(db, wait_until):
    with TestClient(run(NEWSROOM)["app"]):
        schedule = wait_until(lambda: db.execute("select next_at from schedules").fetchone())
        db.execute("update _schedules set next_at = now()")
        finished = (
            "select owner, output from invocations where metadata ->> 'schedule' = 'morning' and output is not null"
        )
        digest = wait_until(lambda: db.execute(finished).fetchone())

    assert schedule["next_at"].astimezone(ZoneInfo("Europe/Paris")).time() == time(7)
    assert digest == {"owner": "", "output": ["A summary of https://example.com/news"]}


def test_the_ledger_has_a_completion_and_a_cancel(database_url, wait_until):
    names = run(BILLING)
    with serve(names["app"], database_url=database_url) as agent:
        answered = agent.start("hi", owner="ann")
        withdrawn = agent.start("hi", owner="bob", run_at=datetime.now(timezone.utc) + timedelta(days=1))
        withdrawn.cancel()
        wait_until(lambda: len(names["ledger"]) == 2)

    assert names["ledger"] == {("ann", answered.id): "completed", ("bob", withdrawn.id): "cancelled"}


def test_an_on_finish_that_raises_is_tried_twenty_times_in_about_an_hour_and_a_half(database_url):
    tries = []

    class Broken(dict):
        def __setitem__(self, key, value):
            tries.append(value)
            raise OSError("The ledger is full.")

    names = run(BILLING)
    names["ledger"] = Broken()
    with serve(names["app"], database_url=database_url, patience=30) as agent:
        agent.invoke("hi")
        agent.skip(minutes=70)
        assert 10 < len(tries) < 20
        agent.skip(minutes=45)
        assert len(tries) == 20
        agent.skip(days=1)
        assert len(tries) == 20


def test_the_receiver_verifies_a_post_and_refuses_a_changed_one(database_url, monkeypatch, wait_until):
    monkeypatch.setenv("AGENTKIT_WEBHOOK_SECRET", SECRET)
    finished_invocation = run(RECEIVER)["finished_invocation"]
    with (
        receiving() as receiver,
        serve(run(BILLING)["app"], database_url=database_url, webhook_urls=receiver.url) as agent,
    ):
        ended = call(agent.http, "hi", webhook=f"{receiver.url}/hooks").json()
        [post] = wait_until(lambda: receiver.posts)

    body = json.dumps(post.body, separators=(",", ":")).encode()  # as it was sent, or the signature would not fit
    assert finished_invocation(body, post.headers) == ended
    with pytest.raises(WebhookVerificationError):
        finished_invocation(body.replace(b"Hello", b"Howdy"), post.headers)
