"""What a server counts and times. docs/operations.md describes each metric."""

from dataclasses import dataclass

from agentkit.telemetry.metrics.instruments import Histogram, Instruments

_BRIEF = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LONG = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True, slots=True)
class CommitMetrics:
    size: Histogram
    seconds: Histogram


class Metrics(Instruments):
    """One application's. Only its event loop writes them."""

    def __init__(self) -> None:
        super().__init__()
        self.processes = self.gauge("processes", "Processes of this server whose engine runs.")
        self.listeners = self.gauge("listeners", "Processes that notifications reach. The others poll.")
        self.unready = self.gauge("unready_processes", "Processes that cannot store, start or finish work.")
        self.stuck = self.gauge("stuck_handlers", "Handlers that were told to stop, and still run.")
        self.buffered = self.gauge("buffered_bytes", "How much of max_buffered_bytes is in use.")
        self.active = self.gauge("active_attempts", "Attempts that hold a slot.")
        self.slots = self.gauge("slots", "Attempts that can run at once.")
        self.finished = {
            status: self.counter("invocations_finished", "Final statuses that this server stored.", status=status)
            for status in ("completed", "failed", "cancelled")
        }
        self.takeovers = {
            reason: self.counter("takeovers", "Attempts started after a crash or a drain.", reason=reason)
            for reason in ("crash", "drain")
        }
        self.suspensions = self.counter("suspensions", "Attempts that ended to wait without a slot.")
        self.retries = self.counter("retries", "Failures that are to be tried again.")
        self.signals = self.counter("signals", "Signals that this server stored.")
        self.children = self.counter("children", "Invocations that handlers spawned.")
        self.steered = self.counter("steered", "Invocations that a running one took as steering.")
        self.tokens = {
            kind: self.counter("model_tokens", "Tokens of the calls to models that handlers recorded.", kind=kind)
            for kind in ("input", "output")
        }
        self.deleted = {
            kind: self.counter("deletions", "What this server deleted on request, or as unused.", kind=kind)
            for kind in ("invocation", "session", "unused_session", "memory")
        }
        self.session_streams = self.gauge("session_streams", "Clients that follow a session.")
        self.ticks = {
            outcome: self.counter("schedule_ticks", "Ticks of schedules that this server dealt with.", outcome=outcome)
            for outcome in ("fired", "skipped")
        }
        self.deliveries = {
            outcome: self.counter("webhook_posts", "Tries to deliver a webhook.", outcome=outcome)
            for outcome in ("delivered", "failed")
        }
        self.waits = self.histogram("queue_wait_seconds", "From acceptance, or run_at, to the first attempt.", _LONG)
        self.durations = self.histogram("attempt_duration_seconds", "How long an attempt held its slot.", _LONG)
        self.loop_lag = self.histogram("loop_lag_seconds", "How late the event loop ran a timer.", _BRIEF)
        self.commits = {
            kind: CommitMetrics(
                self.histogram("commit_batch_size", "Items that shared a commit.", _ROWS, kind=kind),
                self.histogram("commit_duration_seconds", "From sending a batch to its reply.", _BRIEF, kind=kind),
            )
            for kind in ("accept", "append", "step", "finish", "cancel", "journal", "signal")
        }

    def count_finished(self, status: str, count: int = 1) -> None:
        if counter := self.finished.get(status):  # a newer schema may know more
            counter.add(count)
