"""What the engine promises, in plain Python: no locks, no batches, no hot table."""

from dataclasses import dataclass, field


@dataclass
class Invocation:
    key: int
    request: dict
    status: str = "queued"
    attempt: int = 0
    worker: str | None = None
    stopping: bool = False  # it has ended, but its handler may still be running
    events: list[tuple[int, str]] = field(default_factory=list)  # attempt and type
    steps: dict[str, str] = field(default_factory=dict)

    @property
    def session(self):
        return self.request["session_id"] and (self.request["owner"], self.request["session_id"])

    @property
    def unfinished(self):
        return self.status in ("queued", "active")

    def is_run_by(self, attempt):
        return self.status == "active" and self.attempt == attempt["attempt"]

    def end(self, status):
        self.status = status
        self.events.append((self.attempt, f"run.{status}"))

    def stop(self, status):
        if self.unfinished:
            self.stopping = self.status == "active" and bool(self.session)
            self.end(status)


class Model:
    def __init__(self):
        self.invocations: dict[int, Invocation] = {}  # by key, in accepted order

    def __iter__(self):
        return iter(self.invocations.values())

    def accept(self, request, key):
        """Returns the verdict. `key` is the one that the engine gave."""
        for stored in self:
            if all(stored.request[name] == request[name] for name in ("id", "owner")):
                same = all(stored.request[name] == request[name] for name in ("input", "session_id"))
                assert key == stored.key
                return "existing" if same else "conflict"
        new = Invocation(key, request)
        ahead = [other for other in self if new.session and other.session == new.session and other.unfinished]
        if ahead and request["on_busy"] == "reject":
            return "busy"
        if request["on_busy"] == "interrupt":
            for other in ahead:
                other.stop("cancelled")
        assert key not in self.invocations
        self.invocations[key] = new
        return "created"

    def startable(self):
        """The keys that may start now, best first."""
        held, heads = set(), []
        for invocation in self:
            if invocation.status == "queued" and invocation.session not in held:
                heads.append(invocation)
            if invocation.session and (invocation.unfinished or invocation.stopping):
                held.add(invocation.session)
        return [head.key for head in sorted(heads, key=lambda head: -head.request["priority"])]

    def start(self, claim, worker):
        assert claim["key"] in self.startable()
        invocation = self.invocations[claim["key"]]
        invocation.status, invocation.worker = "active", worker
        invocation.attempt += 1
        invocation.events.append((invocation.attempt, "run.started"))
        assert (claim["attempt"], claim["event_id"]) == (invocation.attempt, len(invocation.events))
