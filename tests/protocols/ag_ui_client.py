"""Drives `@ag-ui/client`'s `HttpAgent`, which checks the shape and the order of every event, in one Node process."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ag_ui.core import Event
from pydantic import TypeAdapter

from tests.support.calls import new_id, script
from tests.support.node import FOLDER
from tests.support.waiting import wait_until

PATH = "/api/ag-ui"
SERVED = {"app": "tests.protocols.agent:app", "protocols": "ag-ui", "trust_proxy": True}
_EVENT = TypeAdapter(Event)


@contextmanager
def node_driver():
    """Gives a function that calls those of the driver."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["node", "ag_ui/driver.js"], cwd=FOLDER, encoding="utf-8", **pipes) as process:

        def call(function, **given):
            print(json.dumps({"call": function, **given}), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            yield call
        finally:
            process.kill()


@dataclass
class Seen:
    """What a client has, during a run or after it. `error` is what `runAgent` threw."""

    messages: list[dict]
    state: Any
    interrupts: list[dict]
    events: list[dict]
    error: dict | None
    result: Any
    warnings: list[str] = field(default_factory=list)

    @property
    def outcome(self):
        """That of RUN_FINISHED, or the code of RUN_ERROR or of a refusal."""
        if self.error:
            return self.error.get("code", self.error["message"])
        return self.events[-1].get("code") or self.events[-1]["outcome"]["type"]

    @property
    def invocation_id(self):
        return self.events[0]["metadata"]["invocationId"]

    @property
    def input(self):
        """What `tests.protocols.agent` has echoed."""
        return json.loads(self.said()[-1])

    def said(self, role="assistant"):
        return [each["content"] for each in self.messages if each["role"] == role and each.get("content")]

    def of_type(self, type):
        return [event for event in self.events if event["type"] == type]


class Client:
    def __init__(self, node, server, query="", owner="ann", thread=None, **config):
        self._node, self._name = node, new_id()
        self.thread = thread or new_id()
        headers = {"X-Forwarded-User": owner}
        config |= {"url": f"{server.url}{PATH}{query}", "threadId": self.thread, "headers": headers}
        node("create", name=self._name, config=config)

    def start(self, *messages, at=None, **parameters):
        """Adds messages, of which a text or a list of parts is the user's, and runs, if need be `at` another server."""
        listed = [each if isinstance(each, dict) else message("user", each) for each in messages]
        self._node("start", name=self._name, messages=listed, parameters=parameters, url=at and at.url + PATH)

    def finish(self):
        seen = Seen(**self._node("finish", name=self._name))
        assert seen.warnings == []
        for event in seen.events:
            _EVENT.validate_python(event)
        return seen

    def run(self, *messages, **parameters):
        self.start(*messages, **parameters)
        return self.finish()

    def wait_for_text(self, *texts):
        """Until the assistant's messages are these."""
        return wait_until(lambda: (seen := Seen(**self._node("look", name=self._name))).said() == list(texts) and seen)

    def abort(self):
        self._node("abort", name=self._name)

    def replace(self, messages):
        self._node("replace", name=self._name, messages=messages)


def signed_in(server):
    server.http.headers["X-Forwarded-User"] = "ann"
    return server


def message(role, content, **fields):
    return {"id": new_id(), "role": role, "content": content, **fields}


def scripted(*steps, again=None, **rest):
    """A message that is a script. A step is an event to emit, or an action."""

    def actions(steps):
        return [("emit", step) if isinstance(step, dict) else step for step in steps]

    return json.dumps(script(*actions(steps), **rest, **({"again": actions(again)} if again else {})))


def delta(text, id="m", type="delta"):
    return {"type": type, "content": text, "message_id": id}


def whole(text, id="m", **fields):
    return {"type": "message", "message": {"id": id, "role": "assistant", "content": text, **fields}}


def resolved(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def cancelled(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}
