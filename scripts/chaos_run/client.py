"""A careful client: it sends again on another replica until it has an answer, and records all it is told."""

import secrets
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from random import Random
from threading import Event as Flag
from typing import Any

import httpx
import psycopg

from tests.support.calls import API, FINAL, parse

from .database import send_signal
from .records import OWNER_HEADER, Call, Outcome, Plan, SentSignal

SCHEDULES = "/api/schedules"
PATIENCE = 5
"""Seconds. Longer than a freeze, so that clients also hear what a thawed replica has to say."""


class Surprise(Exception):
    """A reply that no fault excuses, or none at all."""


class Client:
    def __init__(self, urls: list[str], dice: Random, give_up: Flag, owner: str = "") -> None:
        self._urls = urls
        self._dice = dice
        self._give_up = give_up
        self._http = httpx.Client(trust_env=False, timeout=PATIENCE, headers={OWNER_HEADER: owner})

    def close(self) -> None:
        self._http.close()

    def send(self, call: Call, *, background: bool) -> None:
        for url in self._tries():
            with suppress(httpx.TransportError):
                reply = self._http.post(url, json=self._body(call, background=background))
                if reply.status_code != 503:
                    self._read_answer(call, reply, background)
                    return

    def stream(self, call: Call, hop_after: int | None) -> None:
        """Reads to the final event, sending the request first if need be. Leaves a replica after `hop_after` events."""
        for url in self._tries():
            with suppress(httpx.TransportError), self._open_stream(url, call) as reply:
                if reply.status_code == 200:
                    self._acknowledge(call)
                    if self._read_events(call, reply, hop_after):
                        return
                elif reply.status_code != 503:
                    reply.read()
                    self._read_refusal(call, reply)
                    return

    def poll(self, call: Call) -> None:
        while (invocation := self._ask("GET", f"/{call.id}"))["status"] not in FINAL:
            time.sleep(0.25)
        call.outcomes.append(Outcome.of_invocation(invocation))

    def cancel(self, call: Call) -> None:
        call.cancel_sent = True
        call.outcomes.append(Outcome.of_invocation(self._ask("POST", f"/{call.id}/cancel")))

    def signal(self, call: Call, name: str, padding: int) -> None:
        """Every try has the same id."""
        call.signals.append(sent := SentSignal(name, secrets.token_hex(6) + " " * padding, in_sql=False))
        body = {"id": str(uuid.uuid4()), "name": name, "value": sent.value}
        for url in self._tries():
            with suppress(httpx.TransportError):
                reply = self._http.post(f"{url}/{call.id}/signals", json=body)
                sent.acknowledged = reply.status_code == 202
                if sent.acknowledged or "ALREADY_FINISHED" in reply.text:
                    return
                if reply.status_code != 503:
                    raise _surprise(reply)

    def signal_in_sql(self, call: Call, name: str, database_url: str) -> None:
        """It takes no id, so each try is a signal of its own."""
        for _ in self._tries():
            call.signals.append(sent := SentSignal(name, secrets.token_hex(6), in_sql=True))
            try:
                send_signal(database_url, call.id, name, sent.value)
            except psycopg.errors.ObjectNotInPrerequisiteState:  # it has ended
                return
            except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction):
                continue
            sent.acknowledged = True
            return

    def reuse_id(self, call: Call) -> None:
        answer = self._ask("POST", "", expect=409, json={"id": call.id, "input": "another", "background": True})
        if answer["error"]["code"] != "ID_CONFLICT":
            raise Surprise(f"another input under the same id got {answer}")

    def put_schedule(self, plan: Plan) -> None:
        self._ask("PUT", f"/{plan.name}", json=plan.definition, under=SCHEDULES)

    def _tries(self, under: str = API) -> Iterator[str]:
        """A replica for each try, never the same twice running."""
        url = None
        while not self._give_up.is_set():
            url = self._dice.choice([each for each in self._urls if each != url])
            yield url + under
            time.sleep(0.1)
        raise Surprise("the client was still waiting when the run ended")

    def _ask(self, method: str, path: str, expect: int = 200, json: Any = None, under: str = API) -> Any:
        for url in self._tries(under):
            with suppress(httpx.TransportError):
                reply = self._http.request(method, url + path, json=json)
                if reply.status_code == expect:
                    break
                if reply.status_code != 503:
                    raise _surprise(reply)
        return reply.json()

    def _body(self, call: Call, **mode: bool) -> dict[str, Any]:
        call.sends += 1
        call.sent_at = call.sent_at or time.monotonic()
        fields = {name: getattr(call, name) for name in ("id", "input", "session_id", "on_busy", "timeout", "agent")}
        fields["run_at"] = call.run_at and call.run_at.isoformat()
        if call.retry_of:
            fields = {"id": call.id, "retry_of": call.retry_of}
        fields["webhook"] = call.webhook
        return {**{name: value for name, value in fields.items() if value is not None}, **mode}

    def _open_stream(self, url: str, call: Call) -> AbstractContextManager[httpx.Response]:
        if call.acknowledged_at is None:
            return self._http.stream("POST", url, json=self._body(call, stream=True))
        call.reconnections += bool(call.events)
        cursor = {"Last-Event-ID": str(call.events[-1].id)} if call.events else {}
        return self._http.stream("GET", f"{url}/{call.id}/events", headers=cursor)

    def _read_events(self, call: Call, reply: httpx.Response, hop_after: int | None) -> bool:
        """Returns whether the final event came."""
        for count, event in enumerate(parse(reply), 1):
            call.events.append(event)
            if event.type.removeprefix("run.") in FINAL:
                call.outcomes.append(Outcome.of_event(event.data))
                return True
            if count == hop_after:
                break
        return False

    def _read_answer(self, call: Call, reply: httpx.Response, background: bool) -> None:
        if background and reply.status_code == 202:
            self._acknowledge(call)
        elif not background and reply.json().get("id") == call.id:
            self._acknowledge(call)
            call.outcomes.append(Outcome.of_invocation(reply.json()))
        else:
            self._read_refusal(call, reply)

    def _read_refusal(self, call: Call, reply: httpx.Response) -> None:
        if call.on_busy != "reject" or call.acknowledged_at or "SESSION_BUSY" not in reply.text:
            raise _surprise(reply)
        call.refused = True

    def _acknowledge(self, call: Call) -> None:
        call.acknowledged_at = call.acknowledged_at or time.monotonic()


def _surprise(reply: httpx.Response) -> Surprise:
    return Surprise(f"{reply.request.method} {reply.request.url} got {reply.status_code} {reply.text[:300]}")
