"""A server's connections, by job."""

from agentkit.settings import Settings
from agentkit.store.connections.database import Database
from agentkit.store.connections.link import Link
from agentkit.store.connections.pool import Pool
from agentkit.store.functions import Functions
from agentkit.store.transactions import Transactions
from agentkit.telemetry.metrics import Metrics


class Store:
    """Five links and a pool of three. With the listener and the heartbeat, a process never has more than ten."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.metrics = metrics
        self.database = Database(settings)
        self._schema = settings.schema_name
        self._links: list[Link] = []
        self._pool = Pool(self.database)
        self.accepts = self._link("accept")
        self.appends = self._link("append")
        self.finishes = self._link("finish")
        self.control = self._link("control")
        self.spare = self._link("spare")
        self.reads = Functions(self._pool, self._schema)
        self.memory = Transactions(self._pool, settings)

    async def open(self) -> None:
        await self._pool.open()

    def sever(self) -> None:
        """Fails the reads in flight, so that the tasks which made them can be cancelled without waiting."""
        self._pool.sever()

    async def close(self) -> None:
        await self._pool.close()
        for link in self._links:
            link.close()

    def _link(self, job: str) -> Functions:
        self._links.append(Link(self.database, job))
        return Functions(self._links[-1], self._schema)
