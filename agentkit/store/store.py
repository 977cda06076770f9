"""A server's connections, by job."""

from agentkit.settings import Settings
from agentkit.store.budgets import MemoryBudgets
from agentkit.store.connections.database import Database
from agentkit.store.connections.link import Link
from agentkit.store.connections.pool import Pool
from agentkit.store.functions import Functions
from agentkit.store.memory import MemoryFunctions
from agentkit.store.sessions import MemoryListings
from agentkit.telemetry.metrics import Metrics


class Store:
    """Five links and a pool of three. With the listener and the heartbeat, a process never has more than ten."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.metrics = metrics
        self.database = Database(settings)
        self.budgets = MemoryBudgets(settings.max_buffered_bytes)
        self.links: dict[Functions, Link] = {}
        self._schema = settings.schema_name
        self._pool = Pool(self.database)
        self.accepts = self._link("accept")
        self.appends = self._link("append")
        self.finishes = self._link("finish")
        self.control = self._link("control", upkeep=True)
        self.spare = self._link("spare")
        """For items that are large or have met a lock, and would hold up a batch."""
        self.reads = Functions(self._pool, self._schema)
        self.memory = MemoryFunctions(self._pool, settings.memory_schema)
        self.listings = MemoryListings(self._pool, settings.memory_schema)
        self.spare_in_memory = MemoryListings(self.links[self.spare], settings.memory_schema)

    def sever(self) -> None:
        """Fails the reads in flight, so that the tasks which made them can be cancelled without waiting."""
        self._pool.sever()

    async def close(self) -> None:
        await self._pool.close()
        for link in self.links.values():
            link.close()

    def _link(self, job: str, *, upkeep: bool = False) -> Functions:
        link = Link(self.database, job, upkeep=upkeep)
        functions = Functions(link, self._schema)
        self.links[functions] = link
        return functions
