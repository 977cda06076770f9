"""Where handlers note what they really did. It is a file, so that no fault of the database can change it."""

import json
from pathlib import Path

from agentkit import InvocationContext

NOTES = "notes.jsonl"
"""In the replica's working directory."""


def note(context: InvocationContext, did: str, value: int | str | None = None) -> None:
    with Path(NOTES).open("a") as file:
        file.write(json.dumps([context.invocation_id, context.attempt, did, value]) + "\n")
