"""Waits, signals, children, steering, retries and versions."""

from agentkit.store.migrations.revisions import Index, run_script_beside

revision = "0006"
down_revision = "0005"
_HEADS = "session_id is not null and state in ('ready', 'active', 'stopping', 'waiting')"
indexes = [
    Index(
        "_queue_heads",
        "_queue",
        f"(session_id, owner) where {_HEADS}",
        unique=True,
    ),
    Index("_queue_wakes", "_queue", "(wake_at) where state = 'waiting'"),
    Index("_queue_waiting", "_queue", "(key) where waiting_for is not null"),
    Index("_queue_children", "_queue", "(parent) where parent is not null"),
    Index("_queue_offers", "_queue", "(session_id, owner, position) where steers"),
    Index("_invocations_by_parent", "_invocations", "(parent_id, key) where parent_id is not null"),
]


def upgrade() -> None:
    run_script_beside(__file__)
