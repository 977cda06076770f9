"""A server at a fixed address, with a proxy of its own in front of Postgres."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.calls import QUICK_TAKEOVER
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.servers import Server, Servers

from .agent import NOTES
from .records import Note

STALE_AFTER = QUICK_TAKEOVER["stale_after"]
DRAIN_TIMEOUT = 1
"""Shorter than the long invocations, so that a drain both finishes some and hands some over."""


class Replica:
    def __init__(self, directory: Path, database_url: str) -> None:
        directory.mkdir()
        self.name = directory.name
        self.proxy = Proxy(database_url)
        self._port = free_port()
        self._notes = directory / NOTES
        self._notes.touch()
        self._servers = Servers(directory, self.proxy.url, fork=False)
        self.server = self._start()

    def restart(self) -> None:
        self.server.kill()
        self.server.http.close()
        self.server = self._start()

    def notes(self) -> list[Note]:
        return [Note(*json.loads(line)) for line in self._notes.read_text().splitlines()]

    def close(self) -> None:
        with redirect_stdout(io.StringIO()):  # it prints every log, for pytest
            self._servers.close()
        self.proxy.close()

    def _start(self) -> Server:
        return self._servers(
            f"{__package__}.agent:app",
            port=self._port,
            wait=False,
            drain_timeout=DRAIN_TIMEOUT,
            stale_after=STALE_AFTER,
            heartbeat_interval=QUICK_TAKEOVER["heartbeat_interval"],
        )
