"""The first memory schema: transcripts, memories and open questions. Format 1."""

from pathlib import Path

from agentkit.store.migrations.migrate import run_sql

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text(encoding="utf-8"))
