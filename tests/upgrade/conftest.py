"""Holds today's code to two promises, with the real release.

1. A program written against the release keeps working.
2. What the release stored opens whole.

The tests look only through HTTP, commands, public Python and the SQL views, so that they outlast any private change.
"""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.docs.pages import Page
from tests.support.servers import ROOT, Servers
from tests.upgrade import release
from tests.upgrade.versions import Deployment, Version

pytest.register_assert_rewrite("tests.upgrade.load", "tests.upgrade.stored")


@pytest.fixture(scope="session")
def released_files(tmp_path_factory):
    return release.export(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def released_page(released_files):
    return lambda name: Page(released_files / "docs" / name)


@pytest.fixture(scope="session")
def released_sql(released_page):
    """Finds the one example in the release's SQL manual that has some text."""

    def find(text):
        [code] = [block.code for block in released_page("sql.md").blocks if text in block.code]
        return code

    return find


def _checked(version, folder):
    imported = version.run("-c", "import agentkit; print(*agentkit.__path__)", cwd=folder)
    assert Path(imported.strip()).resolve() == version.package.resolve()
    return version


@pytest.fixture(scope="session")
def old(released_files, tmp_path_factory):
    home = tmp_path_factory.mktemp("environment")
    return _checked(Version(home / "bin/python", release.install(released_files, home), ""), home)


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    return _checked(Version(Path(sys.executable), ROOT / "agentkit", str(ROOT)), tmp_path_factory.mktemp("empty"))


@pytest.fixture(scope="module")
def deploy(postgres, tmp_path_factory):
    """Makes deployments, each with an empty folder and an empty database, that last as long as the module."""
    with ExitStack() as stack:

        def make(**options):
            url = postgres.create_database(migrated=False)
            stack.callback(postgres.drop_database, url)
            servers = stack.enter_context(closing(Servers(tmp_path_factory.mktemp("servers"))))
            return Deployment(tmp_path_factory.mktemp("project"), url, servers, **options)

        yield make


@pytest.fixture(scope="module")
def site(deploy, old):
    """`programs/agent.py`, on a schema that the release made."""
    site = deploy()
    site.copy("agent.py", "probes.py")
    site.command(old, "migrate")
    return site
