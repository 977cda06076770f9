"""Numbers an attempt's changes to memory, and keeps checkpoints that have no session."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_script_beside(__file__)
