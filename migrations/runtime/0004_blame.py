"""What it takes to find the invocation that crashes its worker."""

from agentkit.store.migrations.revisions import Index, run_script_beside

revision = "0004"
down_revision = "0003"
indexes = [Index("_queue_trials", "_queue", "(worker, trial_ends_at) where trial_ends_at is not null")]


def upgrade() -> None:
    run_script_beside(__file__)
