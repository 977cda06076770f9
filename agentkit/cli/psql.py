"""`agentkit psql`."""

import os
import re
import shutil
import signal
import subprocess
import sys

import click
from psycopg import sql

from agentkit.cli.database import database_settings
from agentkit.cli.parameters import profile_option
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@profile_option
def psql(arguments: tuple[str, ...]) -> None:
    """Run psql on the agent's schema. ARGUMENTS go to psql."""
    command = [_find_psql(), *arguments]
    environment = _environment(database_settings())
    if sys.platform == "win32":  # no process can replace itself there, and Ctrl-C is meant for psql
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and psql would inherit that
    os.execve(command[0], command, environment)


def _find_psql() -> str:
    found = shutil.which("psql")
    if not found and sys.platform != "win32":
        from agentkit.cli.dev.postgres import installed

        binaries = installed()
        found = shutil.which("psql", path=binaries.directory) if binaries else None
    if not found:
        raise SetupError("psql is not on the PATH. Install Postgres's client programs.")
    return found


def _environment(settings: Settings) -> dict[str, str]:
    """Repeats a connection that worked. Other users can read a process's arguments, but not its environment."""
    with connect(settings) as connection:
        used = {
            os.fsdecode(option.envvar): os.fsdecode(option.val)
            for option in connection.pgconn.info
            if option.envvar and option.val and option.keyword != b"client_encoding"
        }
    environment = {**os.environ, **used}
    environment.pop("PGSERVICE", None)  # already applied, and its file would win over the variables
    path = re.sub(r"[\s\\]", r"\\\g<0>", f'{sql.Identifier(settings.schema_name).as_string()},"$user",public')
    environment["PGOPTIONS"] = f"{used.get('PGOPTIONS', '')} -c search_path={path}"
    return environment
