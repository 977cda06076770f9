"""The process's one LISTEN connection. What it hears are hints: losing them costs latency and nothing else."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from psycopg import AsyncConnection, sql

from agentkit.databricks.lakebase import describe_pooler, is_pooler_host
from agentkit.store.connections.database import Database, fetch
from agentkit.store.connections.rationing import Need
from agentkit.store.errors import StoreError
from agentkit.store.functions import Functions
from agentkit.store.records import Progress
from agentkit.telemetry.metrics.instruments import Number

log = logging.getLogger("agentkit")

# While Postgres waits to send a hint to a frozen process, its snapshot holds back vacuum. So it must hang up.
_LISTEN = sql.SQL("listen {}; set tcp_user_timeout = {}")
_LONGEST_STALL_MS = 30_000
_PROBE_SECONDS = 2.0
_DEAF_CONNECTIONS_OF_A_POOLER = 2
_POSITION = re.compile(r"(\d{1,19}):(\d{1,19})")
_KEYS = {"letters": re.compile(r"k(\d{1,19})"), "turns": re.compile(r"s(-?\d{1,19})")}


@dataclass(slots=True)
class Hint:
    topic: str
    sender: str
    progress: list[Progress]
    keys: Sequence[int] = ()  # of the invocations that have letters, or the sessions that have another turn


class Listener:
    """Passes on other workers' hints, and replaces a connection that no longer hears this worker's own probes."""

    def __init__(
        self,
        database: Database,
        schema: str,
        worker: str,
        prober: Functions,
        on_hint: Callable[[Hint], None],
        gauge: Number,
        stale_after: float,
    ) -> None:
        self.hears = False
        self._database = database
        self._listen = _LISTEN.format(sql.Identifier(schema), min(int(5000 * stale_after), _LONGEST_STALL_MS)).as_bytes(
            None
        )
        self._worker = worker
        self._prober = prober
        self._on_hint = on_hint
        self._gauge = gauge
        self._deaf_connections = 0
        self._warned = False

    async def run(self) -> None:
        if is_pooler_host(host := self._database.target.host):
            self._warned = True
            log.warning("%s Until then AgentKit polls, which is correct but slower.", describe_pooler(host))
        while True:
            with suppress(psycopg.Error, StoreError):
                connection = await self._database.connect("listener", Need.LISTENING)
                try:
                    await self._listen_until_deaf(connection)
                finally:
                    self.hears = False
                    self._gauge.set(0)
                    await connection.close()
            behind_pooler = self._deaf_connections >= _DEAF_CONNECTIONS_OF_A_POOLER
            if behind_pooler and not self._warned:
                self._warned = True
                log.warning(
                    "Notifications do not arrive, as happens behind a pooler in transaction mode. Polling instead, "
                    "which is correct but slower. To cure it, connect to the database's direct host."
                )
            await asyncio.sleep(30 if behind_pooler else 0.25)

    async def _listen_until_deaf(self, connection: AsyncConnection) -> None:
        await fetch(connection, self._listen, (), _PROBE_SECONDS)
        while await self._hears_probe(connection):
            self._deaf_connections = 0
        if self.hears:
            log.warning("The connection for notifications went silent. Replacing it.")
        else:
            self._deaf_connections += 1

    async def _hears_probe(self, connection: AsyncConnection) -> bool:
        # The probe goes by another connection, because a pooler echoes a connection's own notifications.
        probe = asyncio.create_task(self._send_probe())
        heard = False
        try:
            while not heard:
                sent = probe.done()
                async for notification in connection.notifies(timeout=_PROBE_SECONDS):
                    heard |= self._dispatch(notification.payload)
                if sent:
                    break
        finally:
            probe.cancel()
        return heard

    async def _send_probe(self) -> None:
        while True:
            with suppress(StoreError):
                await self._prober.send_probe(self._worker)
                return
            await asyncio.sleep(0.25)

    def _dispatch(self, payload: str) -> bool:
        """Returns whether this was the worker's own probe."""
        topic, _, rest = payload.partition(" ")
        sender, _, positions = rest.partition(" ")
        if sender != self._worker:
            # A newer schema may send other topics, whose numbers mean something else.
            found = _POSITION.findall(positions) if topic in ("events", "ended") else []
            progress = [Progress(int(key), int(id), topic == "ended") for key, id in found]
            keys = [int(key) for key in _KEYS[topic].findall(positions)] if topic in _KEYS else ()
            self._on_hint(Hint(topic, sender, progress, keys))
        elif topic == "probe":
            if not self.hears:
                self.hears = True
                self._gauge.set(1)
                self._on_hint(Hint("listening", sender, []))
            return True
        return False
