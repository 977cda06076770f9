"""The connection that the checks of the database share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from agentkit.doctor.checks import Skip, first_line
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect, explain_permissions

APPLICATION = "agentkit doctor"


class Reader:
    """Lends the connection only inside a read-only transaction, so Postgres itself keeps a check from writing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._connection = connect(settings, fallback_application_name=APPLICATION)
        self._connection.read_only = True
        self._connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._in_use = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[psycopg.Connection]:
        if self._connection.closed or not self._in_use.acquire(blocking=False):
            raise Skip("The database stopped answering during an earlier check.")
        try:
            with explain_permissions(self.settings), self._connection.transaction():
                self._connection.execute("set local lock_timeout = '1s'")
                yield self._connection
        except psycopg.errors.LockNotAvailable:
            raise SetupError(
                "Another transaction keeps one of AgentKit's tables locked. If it is a migration, let it finish. "
                "Otherwise find it in pg_locks, and end it."
            ) from None
        except psycopg.Error as error:
            reason = error.diag.message_primary or first_line(error)
            raise SetupError(f"The database failed: {reason}. Its log may say more.") from None
        finally:
            self._in_use.release()

    def close(self) -> None:
        # A check that was left behind may still be inside libpq.
        if self._in_use.acquire(blocking=False):
            self._connection.close()
