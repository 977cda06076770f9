"""A row for each session, the order of its turns, usage, and who is an operator."""

from agentkit.store.migrations.revisions import Index, run_script_beside

revision = "0010"
down_revision = "0009"
indexes = [
    Index(
        "_invocations_in_turn",
        "_invocations",
        "((session_id || ''), (owner || ''), coalesce(position, key)) where session_id || '' is not null",
    ),
    Index("_invocations_by_subject", "_invocations", "(subject) where subject is not null"),
    Index("_events_usage", "_events", "(created_at) where type = 'usage'"),
]


def upgrade() -> None:
    run_script_beside(__file__)
