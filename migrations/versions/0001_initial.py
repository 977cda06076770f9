"""The first schema: tables, functions and views. Format 1."""

from pathlib import Path

from agentkit.store.migrations.migrate import run_folder

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_folder(Path(__file__).with_name(revision))
