"""Checkpoints in a table of our own."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_script_beside(__file__)
