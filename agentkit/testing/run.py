"""One invocation, as a test sees it."""

import json
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

import msgspec

from agentkit.api import parsing, schemas
from agentkit.errors import AgentError
from agentkit.service.invocations import Invocations
from agentkit.store import values
from agentkit.store.records import Invocation
from agentkit.testing.rig import Rig


class Run:
    """Its methods that read first wait until every run has ended or is in a wait. Those that act do so at once."""

    def __init__(self, rig: Rig, id: str, owner: str) -> None:
        self.id = id
        self._rig = rig
        self._owner = owner

    def __repr__(self) -> str:
        return f"Run(id={self.id!r})"

    def result(self) -> Any:
        """Waits for its end, and returns its output. A failure raises `AgentError`, caused by the handler's own."""
        __tracebackhide__ = True
        self._rig.wait_for_end(self.id)
        ended = self._find()
        result = json.loads(ended.result or "null")
        if ended.status == "completed":
            return result
        if ended.status == "cancelled":
            raise AgentError("CANCELLED", "The invocation was cancelled.", 409)
        cause = self._rig.host.errors.get(self.id)
        raise AgentError(result["code"], result["message"], ended.http_status or 500) from cause

    def status(self) -> str:
        return self._at_rest().status

    def waiting_for(self) -> list[dict[str, Any]]:
        """The `kind`, `name` and `until` of each wait that it is in."""
        return [msgspec.to_builtins(wait, builtin_types=[datetime]) for wait in self._at_rest().waiting_for]

    def events(self) -> list[dict[str, Any]]:
        """What its handler has emitted, in all attempts."""
        return self._rig.schema.events_of(self._at_rest().key)

    def children(self) -> "list[Run]":
        """In the order they were spawned."""
        return [Run(self._rig, id, self._owner) for id in self._rig.schema.children_of(self._at_rest().id)]

    def signal(self, name: str, value: Any = None, *, operator: bool = False) -> None:
        parsing.validate(schemas.SignalRequest, {"name": name})

        async def send(invocations: Invocations) -> None:
            text = values.encode(value, "The signal", invocations.settings.max_payload_bytes)
            await invocations.signal(UUID(self.id), uuid4(), name, text)

        self._rig.as_owner(self._owner, send, operator)

    def steer(self, input: Any) -> "Run":
        """Offers it an input, which runs as the session's next turn unless the handler takes it."""
        if (session_id := self._find().session_id) is None:
            raise ValueError("only a run in a session can be steered; start it with session_id=")
        return start(self._rig, input, self._owner, {"session_id": session_id, "on_busy": "steer"})

    def cancel(self) -> None:
        found = self._find()
        self._rig.as_owner(self._owner, lambda invocations: invocations.cancel(found, ()))

    def retry(self, *, operator: bool = False) -> "Run":
        """Starts a new run with `retry_of`, once this one has failed or was cancelled."""
        self._rig.wait_for_end(self.id)
        return start(self._rig, None, self._owner, {"retry_of": self.id}, operator)

    def _at_rest(self) -> Invocation:
        self._rig.wait_for_rest()
        return self._find()

    def _find(self) -> Invocation:
        return self._rig.as_owner(self._owner, lambda invocations: invocations.find(UUID(self.id), ["output"]))


def start(rig: Rig, input: Any, owner: str, options: dict[str, Any], operator: bool = False) -> Run:
    body = parsing.validate(schemas.InvocationRequest, {"id": uuid4(), **options})

    async def accept(invocations: Invocations) -> None:
        settings = invocations.settings
        if body.retry_of:
            request = await invocations.retry_request(body.id, body.retry_of, body)
        else:
            text = values.encode(input, "The input", settings.max_payload_bytes)
            request = body.request(body.id, owner, text, settings)
        await invocations.accept(request)

    rig.as_owner(owner, accept, operator)
    return Run(rig, str(body.id), owner)
