import pytest

from tests.sql.engine import Engine
from tests.support.postgres import connect


@pytest.fixture
def engine(db):
    return Engine(db)


@pytest.fixture
def rival(database_url):
    """The same schema over a second connection."""
    with connect(database_url) as connection:
        yield Engine(connection)
