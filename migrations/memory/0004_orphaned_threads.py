"""Deletes format 1's checkpoints of finished turns that had no session."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_script_beside(__file__)
