"""Lets format 1's reads wait for the locks that later revisions take."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script_beside(__file__)
