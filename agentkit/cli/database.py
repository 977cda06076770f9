"""How the commands that operate on an agent find its database."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from psycopg.conninfo import make_conninfo

from agentkit.config.project import find_project
from agentkit.settings import Settings

if TYPE_CHECKING:
    from agentkit.store.admin import Admin

DEV_FOLDER = ".agentkit"
SERVICE_FILE = "pg_service.conf"
"""Says how to reach the private Postgres of `agentkit dev`, and exists while that runs."""


def database_settings() -> Settings:
    """The configured database, else the one of the project's running `agentkit dev`."""
    settings = Settings()
    if settings.has_database:
        return settings
    try:
        lines = (find_project().root / DEV_FOLDER / SERVICE_FILE).read_text().splitlines()
    except OSError:
        return settings
    entry = dict(line.split("=", 1) for line in lines if "=" in line)
    return settings.model_copy(update={"database_url": make_conninfo("", **entry)})


def open_database() -> AbstractContextManager["Admin"]:
    from agentkit.store.admin import administer

    return administer(database_settings())
