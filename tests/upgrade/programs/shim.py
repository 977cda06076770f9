"""A pytest plugin that gives the release's tests the private names that they import, beside today's package."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

from click.testing import CliRunner

import agentkit
from agentkit.cli import main

# Where the release had a private module, and where it is today. Follow it here when it moves.
MOVED = {"agentkit.project": "agentkit.config.project"}


def load_from_release(name):
    spec = importlib.util.spec_from_file_location(
        name, Path(os.environ["RELEASE"], *name.split(".")).with_suffix(".py")
    )
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def migrate(url):
    result = CliRunner().invoke(main, ["migrate"], env={"DATABASE_URL": url})
    assert result.exit_code == 0, result.output


assert Path(agentkit.__file__).resolve().parent == Path(os.environ["TODAY"]).resolve()
for before, now in MOVED.items():
    sys.modules[before] = importlib.import_module(now)
# The tests use these two only to start Postgres.
load_from_release("agentkit.cli.postgres")
load_from_release("agentkit.cli.cluster")
importlib.import_module("tests.support.postgres").migrate = migrate
