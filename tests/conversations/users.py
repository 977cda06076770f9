"""The routes for conversations, as one signed-in user calls them."""

import asyncio
from contextlib import contextmanager
from urllib.parse import quote

import httpx
from httpx_sse import EventSource

from agentkit import AgentKitClient
from tests.support.calls import Event, call, new_id

OPERATOR_TOKEN = "operator-of-the-tests"
SETTINGS = {
    "app": "tests.conversations.app:app",
    "conversations": True,
    "schedules": True,
    "trust_proxy": True,
    "operator_token": OPERATOR_TOKEN,
}


class User:
    """It has `http`, so the functions of `tests.support.calls` take it for a server."""

    def __init__(self, server, name=None, operator=False):
        self.name = name or f"user-{new_id()}"
        headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}"} if operator else {"X-Forwarded-User": self.name}
        self.http = httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=30, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def say(self, session_id, input, **fields):
        reply = call(self, input, session_id=session_id, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def answer(self, session_id, id, value, **fields):
        return call(self, {"resume": {"interrupt_id": id, "value": value}}, session_id=session_id, **fields)

    def read(self, path, **params):
        reply = self.http.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def pages(self, path, **params):
        page = self.read(path, **params)
        yield page
        while page["next_cursor"]:
            page = self.read(path, cursor=page["next_cursor"], **params)
            yield page

    def session_ids(self, **params):
        return [each["session_id"] for page in self.pages("/api/sessions", **params) for each in page["sessions"]]

    def load(self, session_id, **params):
        return self.read(path_of(session_id), **params)

    def contents(self, session_id, **params):
        """Of all its pages, oldest first."""
        pages = list(self.pages(path_of(session_id), **params))
        return [message["content"] for page in reversed(pages) for message in page["messages"]]

    def delete(self, session_id):
        return self.http.delete(path_of(session_id)).status_code

    @contextmanager
    def follow(self, session_id, **options):
        with self.http.stream("GET", f"{path_of(session_id)}/events", **options) as response:
            assert response.status_code == 200, response.read()
            yield (Event(each.id, each.event, each.json()) for each in EventSource(response).iter_sse() if each.data)

    def use_memory(self, database_url, use):
        """Calls `use` with this owner's `AgentKitClient`, and waits for what it returns."""

        async def run():
            async with AgentKitClient(owner=self.name, database_url=database_url) as client:
                return await use(client)

        return asyncio.run(run())


def path_of(session_id):
    return f"/api/sessions/{quote(session_id, safe='').replace('.', '%2E')}"


def turn(stream):
    """The stream's events, up to the next final one."""
    events = []
    for event in stream:
        events.append(event)
        if event.type in ("run.completed", "run.failed", "run.cancelled"):
            break
    return events
