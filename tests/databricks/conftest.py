import functools
import shutil

import pytest

from agentkit.deploy import bundle
from tests.support.deploying import Deployer
from tests.support.lakebase import Lakebase, tls_postgres
from tests.support.workspace import Workspace

pack_once = functools.cache(bundle.pack_self)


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


@pytest.fixture
def agentkit(workspace, lakebase, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "pack_self", pack_once)
    monkeypatch.chdir(tmp_path)
    return Deployer(workspace, lakebase, tmp_path)


@pytest.fixture
def apps(agentkit):
    return agentkit.apps
