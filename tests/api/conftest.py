"""A server that the tests of one module share."""

import pytest

from tests.support.postgres import connect
from tests.support.shared import shared_server


@pytest.fixture(scope="module")
def _shared(postgres, tmp_path_factory):
    with shared_server(postgres, tmp_path_factory.mktemp("shared")) as started:
        yield started


@pytest.fixture(scope="module")
def server(_shared):
    return _shared[0]


@pytest.fixture(scope="module")
def server_db(_shared):
    """A connection to the database of `server`."""
    with connect(_shared[1]) as connection:
        yield connection
