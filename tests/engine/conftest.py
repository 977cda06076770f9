from contextlib import closing

import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(database_url):
    with closing(Proxy(database_url)) as running:
        yield running
