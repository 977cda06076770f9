"""Fixtures for real Postgres and real server processes. Each xdist worker has a cluster of its own."""

import os
import shutil
import signal
import sys
from contextlib import closing

import pytest

from tests.support import waiting
from tests.support.model import Model
from tests.support.ports import free_port
from tests.support.postgres import connect, running_postgres
from tests.support.quick_postgres import quick_postgres
from tests.support.receiver import receiving
from tests.support.servers import Servers, configures_agentkit

# Several folders import these, so they are registered before any is collected.
SHARED = ("chats", "turns", "long_turns", "conduct", "answers", "spoilers")
pytest.register_assert_rewrite(*(f"tests.frameworks.{name}" for name in SHARED))

pytest_plugins = ["tests.support.collection"]


@pytest.fixture(scope="session", autouse=True)
def _no_inherited_configuration():
    with pytest.MonkeyPatch.context() as patch:
        for variable in filter(configures_agentkit, list(os.environ)):
            patch.delenv(variable)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_inherited_ignored_signals():
    """`nohup` and `&` leave signals ignored that tests send. A child inherits that, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """The shared cluster, with fsync off. A test that stops Postgres takes `own_postgres` instead."""
    directory = tmp_path_factory.mktemp("postgres")
    with quick_postgres(directory) as cluster:
        yield cluster
    shutil.rmtree(directory)


@pytest.fixture
def own_postgres(tmp_path_factory):
    """A cluster to `crash()`, `stop()` and `start()`. `create_database()` gives the URL of a migrated database."""
    directory = tmp_path_factory.mktemp("postgres")
    with running_postgres(directory, free_port()) as cluster:
        yield cluster
    print(f"--- Postgres ---\n{cluster.log()[-10_000:]}")
    shutil.rmtree(directory)


@pytest.fixture
def database_url(postgres):
    """A migrated database of this test's own, whose owner is no superuser."""
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def empty_database_url(postgres):
    """The same, never migrated."""
    url = postgres.create_database(migrated=False)
    yield url
    postgres.drop_database(url)


@pytest.fixture
def db(database_url):
    """An autocommit connection to `database_url`, with dict rows and `agentkit` as its search path."""
    with connect(database_url) as connection:
        yield connection


@pytest.fixture
def serve(database_url, tmp_path_factory):
    """Starts server processes, by default on `database_url`. See `Servers.__call__`."""
    with closing(Servers(tmp_path_factory.mktemp("servers"), database_url)) as servers:
        yield servers


@pytest.fixture(scope="module")
def shared_url(postgres):
    """A migrated database that the tests of one module share."""
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture(scope="module")
def shared_serve(shared_url, tmp_path_factory):
    """Like `serve`, on `shared_url`, for servers that last as long as the module."""
    with closing(Servers(tmp_path_factory.mktemp("servers"), shared_url)) as servers:
        yield servers


@pytest.fixture(scope="module")
def replicas(shared_serve):
    return shared_serve.several(2)


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model


def _receiver():
    """A receiver of webhooks. `shared_receiver` lasts as long as the module, for the servers of `shared_serve`."""
    with receiving() as running:
        yield running


receiver = pytest.fixture(_receiver, name="receiver")
shared_receiver = pytest.fixture(_receiver, name="shared_receiver", scope="module")


@pytest.fixture
def wait_until():
    return waiting.wait_until


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=["langgraph", "openai"])
def framework(request):
    if request.param == "langgraph" and sys.version_info < (3, 11):
        pytest.skip("LangChain needs Python 3.11")
    return request.param
