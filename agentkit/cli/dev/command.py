"""`agentkit dev`."""

import json
import os
import shlex
import sys
import uuid
from contextlib import ExitStack

import click

from agentkit.cli.database import DEV_FOLDER
from agentkit.cli.parameters import profile_option
from agentkit.cli.serve import load_app, require_free, resolve_app
from agentkit.config.project import find_project
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations.schema import register_agent

HOST = "127.0.0.1"


@click.command()
@click.argument("app", required=False)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@profile_option
def dev(app: str | None, port: int) -> None:
    """Serve APP with reload, on a private local Postgres unless a database is configured."""
    if sys.platform == "win32":
        raise SetupError("`agentkit dev` needs Linux, macOS or WSL. Here, set DATABASE_URL and run `agentkit serve`.")
    # These need POSIX or are slow to load, and the other commands must not depend on them.
    from agentkit.cli.dev.database import local_database
    from agentkit.cli.dev.packages import install_missing
    from agentkit.cli.dev.server import exit_on_signals, supervise
    from agentkit.store.migrations.migrate import migrate

    path, project = resolve_app(app), find_project()
    if install_missing(project.root):
        # The installer may have changed packages that this process has already imported.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    exit_on_signals()
    os.environ["AGENTKIT_DEV"] = "true"
    own_settings = _settings_of(path)
    settings = own_settings or Settings()
    is_bare = own_settings is None and project.agent.server == "custom"
    if "drain_timeout" not in settings.model_fields_set:
        os.environ["AGENTKIT_DRAIN_TIMEOUT"] = "1"  # every reload waits for a drain

    with ExitStack() as stack:
        psql = None
        if not (settings.has_database or is_bare):
            database = stack.enter_context(local_database(project.root / DEV_FOLDER))
            os.environ["AGENTKIT_DATABASE_URL"] = database.url
            settings = settings.model_copy(update={"database_url": database.url})
            psql = database.psql_command
        require_free(HOST, port)
        if settings.has_database:
            migrate(settings)
            register_agent(settings)
        welcome = f"\n{path} is ready at http://{HOST}:{port}. Ctrl-C stops it.\n"
        if not is_bare:
            welcome += _advice(port, settings, psql)
        status = supervise(path, HOST, port, on_ready=lambda: click.echo(welcome))
    sys.exit(status)


def _settings_of(path: str) -> Settings | None:
    from agentkit.server import DurableAgentServer

    app = load_app(path)
    if not isinstance(app, DurableAgentServer):
        return None
    app._check()
    return app.settings


def _advice(port: int, settings: Settings, psql: str | None) -> str:
    url = f"http://{HOST}:{port}"
    body = json.dumps({"id": str(uuid.uuid4()), "input": "Hello", "stream": True})
    curl = shlex.join(["curl", "-N", f"{url}/api/invocations", "-H", "Content-Type: application/json", "-d", body])
    if settings.api_token:
        curl += ' -H "Authorization: Bearer $AGENTKIT_API_TOKEN"'
    database = f"Look inside its Postgres:\n  {psql}" if psql else "It uses the database that you configured."
    console = f"\nChat with it, and watch it work:\n  {url}/console\n" if settings.has_console else ""
    return f"{console}\nCall it:\n  {curl}\n\n{database}\n"
