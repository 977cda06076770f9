"""How much a database grows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from psycopg.sql import SQL, Identifier

from tests.support.postgres import connect

from .probes import scalar

_TABLES = "select schemaname, relname from pg_stat_user_tables"


@dataclass
class Growth:
    bytes: int = 0


def file_bytes(url: str) -> int:
    """The whole database with its indexes, once dead rows are gone. The URL must be a superuser's."""
    with connect(url) as db:
        db.execute("vacuum full")
        return int(scalar(db, "select pg_database_size(current_database())"))


def row_bytes(url: str) -> int:
    """The live rows of every table, compressed as they are stored. Unlike files, they are not rounded to pages."""
    with connect(url) as db:
        tables = [Identifier(*table.values()) for table in db.execute(_TABLES).fetchall()]
        size = SQL("select coalesce(sum(pg_column_size(stored.*)), 0) from {} stored")
        return sum(int(scalar(db, size.format(table).as_string(db))) for table in tables)


@contextmanager
def growth(size: Callable[[str], int], url: str) -> Iterator[Growth]:
    """Gives what the block adds to `size`, to be read after the block."""
    grown, before = Growth(), size(url)
    yield grown
    grown.bytes = size(url) - before
