"""What a client adds to a session between its turns."""

from agentkit.store.migrations.revisions import run_script_beside

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_script_beside(__file__)
