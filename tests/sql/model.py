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
    awaited: set[str] | None = None  # the topics that would wake it, if it waits
    has_alarm: bool = False  # whether time would wake it too
    letters: list[str] = field(default_factory=list)  # the topics of those that were delivered
    in_the_post: list[str] = field(default_factory=list)
    journal: set[str] = field(default_factory=set)
    parent: "Invocation | None" = None
    attached: "list[Invocation]" = field(default_factory=list)
    is_doomed: bool = False  # its parent has ended, and the chore has yet to cancel it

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
        self.awaited = None
        if self.parent:
            self.parent.in_the_post.append(f"child:{self.request['id']}")
        for child in self.attached:
            child.is_doomed = child.unfinished

    def suspend(self, topics, seen, has_alarm):
        self.status, self.has_alarm = "queued", has_alarm
        self.awaited = None if set(topics) & set(self.letters[seen:]) else set(topics)

    def deliver(self):
        if self.unfinished or self.stopping:
            self.letters += self.in_the_post
            if self.awaited and self.awaited & set(self.in_the_post):
                self.awaited = None
        self.in_the_post = []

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
            if invocation.status == "queued" and invocation.awaited is None and invocation.session not in held:
                heads.append(invocation)
            if invocation.session and (invocation.unfinished or invocation.stopping):
                held.add(invocation.session)
        return [head.key for head in sorted(heads, key=lambda head: -head.request["priority"])]

    def offers_to(self, taker):
        neighbours = [each for each in self if taker.session and each.session == taker.session and not each.is_doomed]
        offers = [each for each in neighbours if each.request["on_busy"] == "steer" and each.status == "queued"]
        return [] if taker.is_doomed else offers

    def sessions_held_by_line_of(self, invocation):
        if not (invocation and (invocation.unfinished or invocation.stopping)):
            return set()
        return {invocation.session} - {None} | self.sessions_held_by_line_of(invocation.parent)

    def start(self, claim, worker):
        assert claim["key"] in self.startable()
        invocation = self.invocations[claim["key"]]
        assert not invocation.is_doomed
        invocation.status, invocation.worker = "active", worker
        invocation.attempt += 1
        invocation.events.append((invocation.attempt, "run.started"))
        assert (claim["attempt"], claim["event_id"]) == (invocation.attempt, len(invocation.events))
