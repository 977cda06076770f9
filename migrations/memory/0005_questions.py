"""When a session was last used, and what each of its interrupts asks."""

from agentkit.store.migrations.revisions import Index, run_script_beside

revision = "0005"
down_revision = "0004"
indexes = [
    Index("_sessions_by_owner", "_sessions", "(owner, used_at, session_id) where used_at is not null"),
    Index("_sessions_by_use", "_sessions", "(used_at)"),
    Index("_interrupts_open", "_interrupts", "(asked_at) where answered_by is null and agent is not null"),
    Index("_interrupts_by_owner", "_interrupts", "(owner, asked_at) where answered_by is null"),
    Index("_memories_by_owner", "_memories", "(owner) where updated_at is not null"),
]


def upgrade() -> None:
    run_script_beside(__file__)
