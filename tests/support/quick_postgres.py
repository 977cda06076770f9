"""A cluster for tests that never stop it. It gives up durability, which only a crash of the machine would show."""

import base64
import hashlib
import hmac
import secrets
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from agentkit.cli.dev.cluster import SUPERUSER
from tests.support.ports import free_port
from tests.support.postgres import ROLE, Postgres, server_binaries


class QuickPostgres(Postgres):
    def create_database(self, *, migrated: bool = True) -> str:
        """Copies a database that was migrated once."""
        if not migrated:
            return super().create_database(migrated=False)
        name = f"test_{uuid.uuid4().hex}"
        # From version 15 on, the default is to write every page to the WAL as well.
        strategy = "strategy file_copy" if self.binaries.major >= 15 else ""
        self.execute(f"create database {{}} owner {{}} template {{}} {strategy}", name, ROLE, self._template)
        return self.url(name, ROLE)

    @cached_property
    def _template(self) -> str:
        return super().create_database().rpartition("/")[2]


@contextmanager
def quick_postgres(directory: Path) -> Iterator[QuickPostgres]:
    cluster = QuickPostgres(directory, server_binaries(), free_port())
    cluster.init(durable=False)
    try:
        cluster.start(fsync="off")
        verifier = cheap_verifier(cluster.password)
        cluster.execute(f"alter role {{}} password '{verifier}'", SUPERUSER)
        cluster.execute(f"create role {{}} login password '{verifier}'", ROLE)
        yield cluster
    finally:
        cluster.crash()


def cheap_verifier(password: str) -> str:
    """A password as Postgres stores it, hashed once where every connection would otherwise hash it 4096 times."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(
        *(base64.b64encode(part).decode() for part in (salt, stored_key, server_key))
    )
