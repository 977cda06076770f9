import shutil

import pytest

from tests.support.lakebase import Lakebase, tls_postgres
from tests.support.workspace import Workspace


@pytest.fixture
def workspace():
    with Workspace() as workspace:
        yield workspace


@pytest.fixture(scope="session")
def secure_postgres(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lakebase")
    with tls_postgres(directory) as cluster:
        yield cluster
    shutil.rmtree(directory)


@pytest.fixture
def lakebase(workspace, secure_postgres):
    """Lakebase in `workspace`, with no project yet."""
    return Lakebase(workspace, secure_postgres)
