"""Named agents with their caps, delayed starts, schedules, notices of an end, and trace context."""

from agentkit.store.migrations.revisions import Index, run_script_beside

revision = "0008"
down_revision = "0007"
_BACKLOG = "state in ('submitted', 'blocked', 'ready') and not agent ^@ 'agentkit.'"
indexes = [
    Index("_queue_startable", "_queue", "(holder, agent, priority desc, position) where state = 'ready'"),
    Index(
        "_queue_turns", "_queue", "(agent, priority desc, owner, position) where state = 'ready' and owner is not null"
    ),
    Index("_queue_places", "_queue", "(agent, owner) where worker is not null and agent is not null"),
    Index("_queue_backlog", "_queue", f"(owner) where {_BACKLOG}"),
    Index("_queue_delayed", "_queue", "(wake_at, key) where state = 'delayed'"),
    Index("_queue_delayed_of", "_queue", "(owner) where state = 'delayed' and owner is not null"),
    Index("_queue_notices", "_queue", "(subject) where subject is not null"),
    Index("_invocations_by_agent", "_invocations", "(agent, key) where agent is not null"),
]


def upgrade() -> None:
    run_script_beside(__file__)
