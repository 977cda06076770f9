"""The users whose invocations are flows. They send each signal that a flow waits for, so every flow must end."""

import time
import uuid
from contextlib import closing
from threading import Event as Flag
from typing import Any

from .load import User, recording
from .records import Call

WAITERS = 24
LARGE_BYTES = 20_000
"""A signal of this size is read apart from the others."""


class Waiter(User):
    def work_until(self, enough: Flag) -> None:
        habits = [self._run_flow, self._stop_flow, self._retry_flow, self._steer_flow]
        with closing(self._client):
            while not (enough.is_set() or self._give_up.is_set()):
                self._dice.choices(habits, weights=[3, 1, 1, 2])[0]()
                self.served += 1

    def _run_flow(self) -> None:
        with recording(self._plan_flow(self._stages(leaves=True))) as call:
            self._start_and_signal(call)
            self._client.stream(call, hop_after=self._dice.choice([None, 3]))

    def _stop_flow(self) -> None:
        """With a cancel or a timeout. It gets no signals, so that it is often stopped while it waits."""
        with recording(self._plan_flow(self._stages(leaves=True))) as call:
            call.timeout = self._dice.choice([None, self._moment() + 0.01])
            self._client.send(call, background=True)
            if call.timeout is None:
                time.sleep(self._moment())
                self._client.cancel(call)
            self._client.poll(call)

    def _retry_flow(self) -> None:
        """It fails after its last stage, so its retry has every answer already."""
        with recording(self._plan_flow(self._stages(leaves=False))) as first:
            first.input["fails"] = True
            self._start_and_signal(first)
            self._client.poll(first)
        if first.outcomes and (first.outcomes[-1].error or {}).get("code") == "PLANNED":
            self.calls.append(Call(self._new_id(), first.input, retry_of=first.id, webhook=first.webhook))
            with recording(self.calls[-1]) as second:
                self._client.send(second, background=False)

    def _steer_flow(self) -> None:
        """A message that is not taken runs as a turn, and may take later ones."""
        dice, session = self._dice, f"steered {self._new_id()}"
        pauses = [["sleep", dice.choice([0.1, 0.4, 1.6])] for _ in range(dice.randint(1, 3))]
        calls = [self._plan_flow([stage for pause in pauses for stage in (pause, ["steer"])], session)]
        if dice.random() < 0.3:
            calls[0].input["flow"].append(["flake"])
        calls += [self._plan_flow([["steer"]], session) for _ in range(dice.randint(1, 4))]
        for call in calls:
            with recording(call):
                call.on_busy = "steer"
                self._client.send(call, background=True)
                time.sleep(dice.uniform(0, 0.5))
        if dice.random() < 0.2:
            with recording(dice.choice(calls)) as call:
                self._client.cancel(call)
        for call in calls:
            with recording(call):
                self._client.stream(call, hop_after=None)

    def _start_and_signal(self, call: Call) -> None:
        self._client.send(call, background=True)
        for name in [stage[1] for stage in call.input["flow"] if stage[0] in ("signal", "race")]:
            time.sleep(self._moment())
            if self._dice.random() < 0.3:
                self._client.signal_in_sql(call, name, self._addresses.database)
            else:
                self._client.signal(call, name, self._dice.choice([0, 0, 0, LARGE_BYTES]))

    def _moment(self) -> float:
        """Often about when an attempt is suspended."""
        return self._dice.choice([self._dice.uniform(0.45, 0.6), self._dice.uniform(0, 1.5)])

    def _stages(self, leaves: bool) -> list[list[Any]]:
        kinds = ["signal", "signal", "race", "sleep", "join", "flake", *["leave"] * leaves]
        return [self._stage(kind) for kind in self._dice.choices(kinds, k=self._dice.randint(1, 4))]

    def _stage(self, kind: str) -> list[Any]:
        dice = self._dice
        match kind:
            case "signal":
                return [kind, dice.choice("ab"), dice.choice([None, None, self._moment()])]
            case "race":
                return [kind, dice.choice("ab"), dice.choice([self._moment(), 2])]
            case "sleep":
                return [kind, dice.choice([0, 0.3, 1.6, 2.5])]
            case "join":
                return [kind, [self._child(self._brief_flow()) for _ in range(dice.randint(1, 4))]]
            case "leave" if dice.random() < 0.3:
                return [kind, {**self._child(self._brief_flow()), "detached": True}]
            case "leave":  # only the end of its parent can end it, and then its own child
                return [kind, self._child([["join", [self._child([["signal", "never", None]])]]])]
        return [kind]

    def _brief_flow(self) -> list[list[Any]]:
        return self._dice.choice([[], [], [["flake"]], [["sleep", self._moment()]], [["sleep", 1.6]]])

    def _child(self, flow: list[list[Any]]) -> dict[str, Any]:
        return {**self._input(flow), "is_child": True, "detached": False, "fails": self._dice.random() < 0.15}

    def _plan_flow(self, flow: list[list[Any]], session: str | None = None) -> Call:
        input = self._input(flow)
        self.calls.append(Call(input["name"], input, session, owner=self._owner, webhook=self._some_webhook()))
        return self.calls[-1]

    def _input(self, flow: list[list[Any]]) -> dict[str, Any]:
        usual = {"is_child": False, "fails": False, "poison": False}
        return {"name": self._new_id(), "flow": flow, "in_memory": self._dice.random() < 0.25, **usual}

    def _new_id(self) -> str:
        return str(uuid.UUID(int=self._dice.getrandbits(128), version=4))
