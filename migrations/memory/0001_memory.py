"""The tables of format 1: transcripts, memories and open questions."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_script_beside(__file__)
