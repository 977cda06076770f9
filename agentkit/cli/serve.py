"""`agentkit serve`, and the way every command finds and runs an application."""

import errno
import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import uvicorn
from uvicorn.importer import ImportFromStringError, import_from_string

from agentkit.cli import first_process, process
from agentkit.cli.parameters import profile_option
from agentkit.config.project import find_project, is_app_path
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations.schema import register_agent

_OPEN_FILES = 1024 * 1024
_PORT_ERRORS = (errno.EADDRINUSE, errno.EACCES)


def _read_root_path(_: click.Context, __: click.Parameter, given: str) -> str:
    path = "".join(f"/{part}" for part in given.strip().split("/") if part)
    if not re.fullmatch(r"[\w.~@/-]*", path, re.ASCII):
        raise click.BadParameter("it must be a path, such as /agents/shop, of ASCII letters, digits and - . _ ~ @")
    return path


@click.command()
@click.argument("app", required=False)
@click.option("--host", help="Address to listen on.  [default: 127.0.0.1; all on Databricks Apps]")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, envvar="DATABRICKS_APP_PORT", show_default=True)
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="Number of processes.")
@click.option("--migrate", is_flag=True, help="Bring the schema up to date first.")
@click.option("--root-path", default="", callback=_read_root_path, help="The prefix that a proxy takes off each path.")
@profile_option
def serve(app: str | None, host: str | None, port: int, workers: int, migrate: bool, root_path: str) -> None:
    """Serve APP, given as module:attribute or named in agent.toml."""
    path = resolve_app(app)
    settings = prepare_app(path, migrate=migrate)
    host = host or ("0.0.0.0" if settings.on_databricks_apps else "127.0.0.1")
    require_free(host, port)
    first_process.succeed_at_sigterm()
    uvicorn.run(**prepare_uvicorn(path, host=host, port=port, workers=workers), root_path=root_path)


def resolve_app(app: str | None) -> str:
    """The `module:attribute` to serve: the one given, else the one in `agent.toml`."""
    path = app or find_project().agent.app
    if path is None:
        raise SetupError("Name the application as module:attribute, such as main:app, or set `app` in agent.toml.")
    if not is_app_path(path) or path.partition(":")[0].endswith(".py"):
        raise SetupError(f'"{path}" is not module:attribute. For `app` in runtime/main.py, write runtime.main:app.')
    return path


def load_app(path: str) -> Any:
    """Import an application. An exception in its own code keeps its traceback."""
    _make_project_importable()
    try:
        app = import_from_string(path)
    except ImportFromStringError as error:
        raise SetupError(f"Cannot load {path} from {Path.cwd()}. {error}") from None
    if not callable(app):
        raise SetupError(f"{path} is a {type(app).__name__}, not an ASGI application.")
    return app


def prepare_app(path: str, *, migrate: bool) -> Settings:
    """Fail now, with one message, for whatever would otherwise fail inside uvicorn's startup."""
    from agentkit.server import DurableAgentServer

    app = load_app(path)
    durable = isinstance(app, DurableAgentServer)
    settings: Settings = app.settings if durable else Settings()
    if durable:
        app._check()
    if migrate:
        # Alembic is slow to load, and large to keep in a server that does not need it.
        from agentkit.store.migrations import migrate as migrations

        migrations.migrate(settings)
    if durable:
        register_agent(settings)
    return settings


def require_free(host: str, port: int) -> None:
    """uvicorn binds only after startup, by when the worker may have claimed invocations that it must abandon."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        place, option = (f"port {port}", "--port") if error.errno in _PORT_ERRORS else (host, "--host")
        raise SetupError(f"Cannot listen on {place}: {reason}. Choose another with {option}.") from None


def prepare_uvicorn(path: str, *, host: str, port: int, workers: int = 1) -> dict[str, Any]:
    """Sets this process up to serve the application, and returns uvicorn's options."""
    _make_project_importable()
    _raise_open_file_limit()
    os.environ[process.APP_VARIABLE] = path
    return {
        "app": process.factory_for(workers),
        "factory": True,
        "host": host,
        "port": port,
        "workers": workers,
        "proxy_headers": False,  # the application decides whose forwarded headers count
        "access_log": False,
        "server_header": False,
        "timeout_graceful_shutdown": 2,  # the application has drained by the time uvicorn starts to wait
        "timeout_keep_alive": 75,  # longer than a load balancer's usual 60 s, so that it closes first
        "backlog": 16384,
    }


def _make_project_importable() -> None:
    # uvicorn's worker processes inherit sys.path.
    for folder in (find_project().root, Path.cwd()):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))


def _raise_open_file_limit() -> None:
    """Every waiting client holds a socket, and the usual soft limit is 1024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
        with suppress(ValueError, OSError):  # macOS refuses more than a kernel maximum that it does not report
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
