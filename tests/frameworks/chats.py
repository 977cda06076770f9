"""Talking to a chat agent, and serving the project that `agentkit init` generates."""

from pathlib import Path

from click.testing import CliRunner

from agentkit.cli import main
from tests.support.calls import API, QUICK_TAKEOVER, events, new_id, wait_for
from tests.support.waiting import wait_until

OPERATOR_TOKEN = "the-token-of-a-supervisor-0123456789"
VARIANTS = {
    "trusting": ("trusted=False", "trusted=True"),
    "supervised": ("context, trusted=False", 'context, approver="operator", trusted=False'),
    "mistyped": ("context, trusted=False", 'context, approver="admin", trusted=False'),
}
CHOOSING = """
from importlib import import_module
def run(input, context, template=run):
    variant = context.metadata.get("variant")
    return (import_module(f"runtime.{variant}").run if variant else template)(input, context)
"""


class Chat:
    """One session of one user, on servers that trust a proxy. Requests go to each of the servers in turn."""

    def __init__(self, *servers, user="ann", token="token-of-nobody", session_id="", **tags):
        """Every request has `tags` as its metadata, by which it chooses an agent: see `Project` and each `beside`."""
        self.tags = tags
        self.servers = servers
        self.session_id = new_id() if session_id == "" else session_id
        self._headers = {"X-Forwarded-User": user, "X-Forwarded-Access-Token": token}
        self._sent = 0

    @property
    def server(self):
        """The one that took the latest request, with this user signed in."""
        server = self.servers[(self._sent - 1) % len(self.servers)]
        server.http.headers.update(self._headers)
        return server

    def send(self, input, **fields):
        """Returns the HTTP reply."""
        self._sent += 1
        return self.server.http.post(
            API, json={"id": new_id(), "input": input, "session_id": self.session_id, "metadata": self.tags, **fields}
        )

    def as_operator(self, input, **fields):
        """Sends it for this user, and returns the HTTP reply."""
        headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}", "X-AgentKit-Owner": self._headers["X-Forwarded-User"]}
        request = {"id": new_id(), "input": input, "session_id": self.session_id, "metadata": self.tags, **fields}
        return self.server.http.post(API, json=request, headers=headers)

    def say(self, *lines, **fields):
        """Returns the turn's result. `fields` go into the input, beside the message."""
        return self.result(self.start(*lines, **fields))

    def start(self, *lines, **fields):
        """Returns the invocation's id at once."""
        text = "\n".join(lines)
        input = {"messages": [{"role": "user", "content": text}], **fields} if fields else text
        return self.send(input, background=True).json()["id"]

    def answer(self, interrupt, value):
        """Resumes, and returns the turn's result."""
        return self.result(self.send(resume(interrupt, value), background=True).json()["id"])

    def answer_all(self, interrupts, *values):
        """The same for several, in one turn."""
        return self.result(self.send(resume_all(interrupts, *values), background=True).json()["id"])

    def result(self, id):
        """Waits for a turn to complete. Its stream must show a client exactly what its result has."""
        invocation = wait_for(self.server, id)
        assert invocation["status"] == "completed", invocation
        result, stream = invocation["output"], [event.data for event in events(self.server, id)]
        assert fold(stream) == result["output"]
        asked = {each["id"]: each["value"] for each in stream if each["type"] == "interrupt"}
        assert asked == {each["id"]: each["value"] for each in result.get("interrupts", ())}
        return result

    def steer(self, input):
        return self.send(input, on_busy="steer", background=True).json()["id"]

    def retry(self, id):
        return self.server.http.post(API, json={"id": new_id(), "retry_of": id, "background": True}).json()["id"]

    def cancel(self, id):
        assert self.server.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"


def resume(interrupt, value):
    return {"resume": {"interrupt_id": interrupt["id"], "value": value}}


def resume_all(interrupts, *values):
    return {"resume": [resume(*each)["resume"] for each in zip(interrupts, values, strict=True)]}


def fold(stream):
    """The messages that a client shows after these events. One that only deltas made is marked `partial`."""
    shown = {}
    for event in stream:
        if event["type"] == "run.started":
            shown = {id: message for id, message in shown.items() if "partial" not in message}
        elif event["type"] == "delta":
            draft = shown.setdefault(event["message_id"], {"content": "", "partial": True})
            assert "partial" in draft, "a delta came after its message"
            draft["content"] += event["content"]
        elif event["type"] == "retract":
            assert "partial" in shown.pop(event["message_id"], {"partial": True}), "a whole message was retracted"
        elif event["type"] == "message":
            shown[event["message"]["id"]] = event["message"]
    return list(shown.values())


def roles(messages):
    return [message["role"] for message in messages if message["role"] != "system"]


def said(messages, role="tool"):
    return [message["content"] for message in messages if message["role"] == role]


class Project:
    """A generated project. `additions` maps its files to text that is appended to them.

    With additions to its adapter, a request's tag `variant` runs that file as one of `VARIANTS` edits it.
    """

    def __init__(self, folder: Path, framework, additions=None, server="agentkit"):
        self.folder = folder
        done = CliRunner().invoke(main, ["init", str(folder), "--framework", framework, "--server", server])
        assert done.exit_code == 0, done.output
        if "runtime/adapter.py" in (additions or {}):
            adapter = (folder / "runtime/adapter.py").read_text()
            for name, edit in VARIANTS.items():
                (folder / f"runtime/{name}.py").write_text(adapter.replace(*edit))
            (folder / "runtime/adapter.py").write_text(adapter + CHOOSING)
        for name, text in (additions or {}).items():
            with (folder / name).open("a") as file:
                file.write(f"\n{text}")

    def serve(self, servers, count, env, **settings):
        """Replicas that trust a proxy, and soon take over from each other."""
        settings = {**QUICK_TAKEOVER, "trust_proxy": True, "operator_token": OPERATOR_TOKEN, **settings}
        return servers.several(count, app="runtime.main:app", cwd=self.folder, env=env, **settings)

    def runs(self, key):
        """The process ids in which a tool of `tests.frameworks.tools` has started with this key."""
        ledger = self.folder / f"{key}.ran"
        return [int(pid) for pid in ledger.read_text().split()] if ledger.exists() else []

    def release(self, key):
        """Lets `wait_for_file` end."""
        (self.folder / f"{key}.go").touch()

    def wait_for_run(self, key):
        return wait_until(lambda: self.runs(key))[0]
