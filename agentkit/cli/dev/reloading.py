"""uvicorn's reloader, taught to notice that its server has died. By itself it keeps the port, and answers nobody."""

import logging
import multiprocessing
import socket
import time
from multiprocessing.connection import Connection
from pathlib import Path

import uvicorn
import watchfiles
from uvicorn.supervisors.watchfilesreload import WatchFilesReload

from agentkit.cli.database import DEV_FOLDER
from agentkit.cli.serve import prepare_uvicorn
from agentkit.config.project import find_project

log = logging.getLogger("uvicorn.error")

_LONGEST_PAUSE = 30  # seconds
_HEALTHY_LIFE = 90  # seconds; a server that has lived this long is started again with no pause


def serve_with_reload(path: str, host: str, port: int) -> None:
    """Runs until a signal stops it."""
    logging.getLogger("watchfiles").setLevel(logging.WARNING)  # it announces even the changes that are ignored
    root = find_project().root
    ignored = {root / DEV_FOLDER, Path.cwd() / DEV_FOLDER, root / ".venv"}
    config = uvicorn.Config(
        **prepare_uvicorn(path, host=host, port=port),
        reload=True,
        reload_dirs=[str(root)],
        reload_includes=["agent.toml", ".env"],
        reload_excludes=[str(folder) for folder in ignored if folder.is_dir()],
    )
    _Reloader(config).run()


class _Reloader(WatchFilesReload):
    """Starts a dead server again, unless it never got going: then its code has to change first."""

    def __init__(self, config: uvicorn.Config) -> None:
        self._started, report = multiprocessing.Pipe(duplex=False)
        super().__init__(config, target=_Server(config, report).run, sockets=[config.bind_socket()])
        # uvicorn's own watcher comes back only every 5 s if no file changes.
        self.watcher = watchfiles.watch(
            *self.reload_dirs,
            watch_filter=None,
            stop_event=self.should_exit,
            yield_on_timeout=True,
            rust_timeout=250,
            ignore_permission_denied=True,
        )
        self._born_at = time.monotonic()
        self._pause = 0
        self._revive_at: float | None = None

    def should_restart(self) -> list[Path] | None:
        changes = super().should_restart()
        if changes:
            self._pause = 0
        elif self._revive_at is not None:
            if time.monotonic() >= self._revive_at:
                self.restart()
        elif self.sockets and not self.process.is_alive():
            self._note_death()
        return changes

    def restart(self) -> None:
        self.process.terminate()
        self.process.join()
        self._had_started()  # The old server's report must not count for the new one.
        self.sockets = self.sockets or [self.config.bind_socket()]
        self._born_at, self._revive_at = time.monotonic(), None
        super().restart()

    def _note_death(self) -> None:
        status = self.process.exitcode or 0
        death = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self._had_started():
            self.sockets.pop().close()  # Callers are now refused, and not left waiting.
            log.error("The server %s while starting. Save a Python file to try again.", death)
            return
        if time.monotonic() - self._born_at > _HEALTHY_LIFE:
            self._pause = 0
        log.error("The server %s. Starting it again%s.", death, f" in {self._pause} s" if self._pause else "")
        self._revive_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause or 1, _LONGEST_PAUSE)

    def _had_started(self) -> bool:
        """Takes the server's report, if it has sent one."""
        return self._started.poll() and bool(self._started.recv())


class _Server(uvicorn.Server):
    """Tells the reloader when it has started. An exit status cannot, since a handler may exit with any."""

    def __init__(self, config: uvicorn.Config, report: Connection) -> None:
        super().__init__(config)
        self._report = report

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._report.send(self.started)
