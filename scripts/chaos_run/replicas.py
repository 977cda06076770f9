"""A supervised server at a fixed address, with a proxy of its own on its way to Postgres."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from threading import Event as Flag
from threading import Lock

from tests.support.calls import QUICK_TAKEOVER
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.receiver import SECRET
from tests.support.servers import Server, Servers
from tests.support.waiting import wait_until

from .ledger import NOTES
from .records import HAS_LANGGRAPH, MAX_CRASHES, Death, Note

STALE_AFTER = QUICK_TAKEOVER["stale_after"]
DRAIN_TIMEOUT = 1
"""Shorter than the long invocations, so that a drain both finishes some and hands some over."""
STARTED = "startup complete"
"""What a server logs once it has reached its database."""


class Replica:
    def __init__(self, directory: Path, database_url: str, receiver_url: str) -> None:
        directory.mkdir()
        self.name = directory.name
        self.proxy = Proxy(database_url)
        self.deaths: list[Death] = []
        self.lock = Lock()
        """Held by whoever strikes or restarts the process."""
        self._outages: list[Flag] = []
        """Each is set once it is over."""
        self._receiver_url = receiver_url
        self._port = free_port()
        self._notes = directory / NOTES
        self._notes.touch()
        if HAS_LANGGRAPH:
            _preload_langchain(directory)
        self._servers = Servers(directory, self.proxy.url, fork=HAS_LANGGRAPH)
        self.server = self._start()

    @property
    def alive(self) -> bool:
        return self.server.process.poll() is None

    @property
    def has_started(self) -> bool:
        return self.alive and STARTED in self.server.log()

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Marks a time in which this replica cannot use the database."""
        self._outages.append(over := Flag())
        try:
            yield
        finally:
            over.set()

    def supervise(self, until: Flag) -> None:
        while not until.wait(0.05):
            with self.lock:
                if not self.alive:
                    self.await_ready()

    def await_ready(self) -> None:
        """Records each death that it meets, and starts the process again."""
        while not self._comes_up():
            self.deaths.append(Death(self.name, self.server.pid, self.server.process.wait()))
            self.restart()

    def restart(self) -> None:
        """A server that finds no database at startup may exit, and gets another try. Any other exit is a death."""
        while True:
            past = sum(over.is_set() for over in self._outages)
            self.server.kill()
            self.server.http.close()
            self.server = self._start()
            if self._comes_up() or len(self._outages) == past or STARTED in self.server.log():
                return
            wait_until(lambda: all(over.is_set() for over in self._outages), timeout=120)

    def notes(self) -> list[Note]:
        return [Note(*json.loads(line)) for line in self._notes.read_text().splitlines()]

    def close(self) -> None:
        with redirect_stdout(io.StringIO()):  # it prints every log, for pytest
            self._servers.close()
        self.proxy.close()

    def _comes_up(self) -> bool:
        wait_until(lambda: not self.alive or self.server.ready(), timeout=120)
        return self.alive

    def _start(self) -> Server:
        return self._servers(
            f"{__package__}.agent:app",
            port=self._port,
            wait=False,
            drain_timeout=DRAIN_TIMEOUT,
            stale_after=STALE_AFTER,
            heartbeat_interval=QUICK_TAKEOVER["heartbeat_interval"],
            max_crashes=MAX_CRASHES,
            schedules=True,
            webhook_urls=self._receiver_url,
            webhook_secret=SECRET,
        )


def _preload_langchain(directory: Path) -> None:
    """Importing it would add seconds to each restart. A folder with this file is forked from a parent that has it."""
    (directory / "runtime").mkdir()
    (directory / "runtime/adapter.py").write_text("from agentkit.langgraph import run_turn\n")
