"""What the figures were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from tests.support.postgres import Postgres, connect

from .probes import scalar

_PACKAGES = ("durable-agentkit", "dbos", "litestar", "uvicorn", "psycopg")
_DURABILITY = ("fsync", "synchronous_commit", "full_page_writes")


def describe(postgres: Postgres) -> str:
    """Refuses a Postgres that does not flush its commits."""
    with connect(postgres.url()) as db:
        names = ("server_version", *_DURABILITY, "shared_buffers")
        settings = {name: scalar(db, "select current_setting(%s)", name) for name in names}
    assert all(settings[name] == "on" for name in _DURABILITY), settings
    memory = psutil.virtual_memory().total / 2**30
    return "\n".join(
        [
            f"{_processor()}, {os.cpu_count()} logical cores, {memory:.0f} GiB; {platform.platform()}",
            f"Python {platform.python_version()}, " + ", ".join(f"{name} {version(name)}" for name in _PACKAGES),
            f"Postgres {settings.pop('server_version')}: " + ", ".join(map("=".join, settings.items())),
        ]
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()
