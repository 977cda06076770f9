"""Drops the index that `_queue_heads` has replaced."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_script_beside(__file__)
