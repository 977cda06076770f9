"""Drives the `Chat` class behind `useChat`, in a Node process that a test module shares."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

from tests.support.calls import new_id, script
from tests.support.node import FOLDER
from tests.support.waiting import wait_until

PATH = "/api/ai-sdk"
APP = {"app": "tests.protocols.agent:app", "protocols": "ai-sdk", "conversations": True, "trust_proxy": True}


def order(*actions, **rest):
    """The text that makes tests.protocols.agent run these actions. An object is an event to emit."""

    def listed(actions):
        return [("emit", each) if isinstance(each, dict) else each for each in actions]

    again = {"again": listed(rest.pop("again"))} if "again" in rest else {}
    return json.dumps(script(*listed(actions), **again, **rest))


def delta(text, id="a"):
    return {"type": "delta", "content": text, "message_id": id}


def whole(text, id="a", **fields):
    return {"type": "message", "message": {"id": id, "role": "assistant", "content": text, **fields}}


@contextmanager
def running_node():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["node", "ai_sdk/chat.js"], cwd=FOLDER, encoding="utf-8", **pipes) as process:
        yield process


class Page:
    """One tab with one chat."""

    def __init__(self, node, server, id=None, *, version=7, agent=None, user="ann", messages=()):
        self.id, self.server = id or new_id(), server
        self._node, self._name, self._options = node, new_id(), {"version": version, "agent": agent, "user": user}
        self.headers = {"X-Forwarded-User": user}
        query = "&".join([*([f"agent={agent}"] if agent else []), *(["sdk=6"] if version == 6 else [])])
        api = f"{server.url}{PATH}{'?' if query else ''}{query}"
        options = {"id": self.id, "api": api, "version": version, "headers": self.headers, "messages": messages}
        self.begin("open", options)

    def begin(self, method=None, *args):
        """Calls a method of the chat, and returns the chat's state without waiting for the call."""
        print(json.dumps({"name": self._name, "method": method, "args": args}), file=self._node.stdin, flush=True)
        return json.loads(self._node.stdout.readline())

    def do(self, method, *args):
        self.begin(method, *args)
        return self.settle()

    def say(self, text, **body):
        return self.do("sendMessage", {"text": text}, {"body": body})

    def settle(self):
        wait_until(lambda: not (state := self.begin())["pending"] and state["status"] in ("ready", "error"))
        return self

    def approve(self, *verdicts):
        """Answers the open approvals in order, and waits for the turn that the client then starts by itself."""
        finished = self.begin()["finished"]
        for part, verdict in zip(self.in_state("approval-requested"), verdicts, strict=True):
            fields = verdict if isinstance(verdict, dict) else {"approved": verdict}
            self.begin("addToolApprovalResponse", {"id": part["approval"]["id"], **fields})
        wait_until(lambda: self.begin()["finished"] > finished)
        return self.settle()

    def wait_for_text(self, *texts):
        wait_until(lambda: self.messages and self.texts == list(texts))

    def route(self, method, end, **params):
        path = f"{PATH}/{quote(self.id, safe='')}/{end}"
        return self.server.http.request(method, path, headers=self.headers, params=params)

    def history(self):
        return self.route("GET", "messages").json()["messages"]

    def reloaded(self):
        """A new tab that has loaded the history, and has yet to resume."""
        return Page(self._node, self.server, self.id, **self._options, messages=self.history())

    def assert_survives_a_reload(self):
        """Loading and resuming must each give what the live streams built, and that must be valid."""
        assert self.history() == self.messages
        assert self.reloaded().do("resumeStream").begin("validate")["messages"] == self.messages

    def in_state(self, state):
        return [part for part in self.parts if part.get("state") == state]

    @property
    def messages(self):
        return self.begin()["messages"]

    @property
    def error(self):
        return self.begin()["error"]

    @property
    def metadata(self):
        return self.messages[-1]["metadata"]

    @property
    def parts(self):
        """Those of the last message."""
        return [part for part in self.messages[-1]["parts"] if part["type"] != "step-start"]

    @property
    def texts(self):
        return [part["text"] for part in self.parts if part["type"] == "text"]
