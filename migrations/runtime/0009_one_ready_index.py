"""Drops the index that `_queue_startable` has replaced."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    run_script_beside(__file__)
