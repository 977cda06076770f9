"""The release's README and manual, run by the release's own tests of them, on today's package."""

import shutil
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from tests.upgrade.versions import PROGRAMS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

# These run no example. They hold that the manual lists all there is, which ends when anything is added.
# test_surface.py and test_rollout.py check the other direction: that all it lists is still there.
LEFT_OUT = [
    "--ignore=tests/docs/test_pages.py",
    "--deselect=tests/docs/test_commands.py::test_every_option_is_in_the_manual",
    "--deselect=tests/docs/test_operations.py::test_the_table_of_metrics_and_the_alerts_name_what_a_scrape_has",
    # This one expects the scope unity-catalog, which Apps refuses. Today's test of that name has the right one.
    "--deselect=tests/docs/test_configuration.py::test_agent_toml_names_the_agent_and_asks_for_its_scopes",
]


@pytest.fixture
def tree(released_files, new, tmp_path):
    """The release's files with today's package in place of its own, since its tests put their root on the path."""
    own_code = {"agentkit", "migrations", "sql"}
    tree = tmp_path / "tree"
    shutil.copytree(released_files, tree, ignore=lambda folder, _: own_code if folder == str(released_files) else ())
    (tree / "agentkit").symlink_to(new.package)
    shutil.copy(PROGRAMS / "shim.py", tree)
    return tree


def test_the_releases_examples_run_on_todays_code(tree, released_files, new, tmp_path):
    env = {name: value for name, value in new.environment().items() if not name.startswith("PYTEST_")}
    env |= {"PYTHONPATH": str(tree), "RELEASE": str(released_files), "TODAY": str(new.package)}
    report = tmp_path / "report.xml"
    options = ["-q", "-p", "shim", "--timeout=300", f"--basetemp={tmp_path / 'temp'}", f"--junitxml={report}"]
    with subprocess.Popen([new.python, "-m", "pytest", *options, *LEFT_OUT, "tests/docs"], cwd=tree, env=env) as tests:
        try:
            assert tests.wait() == 0, "the release's tests failed: see their output"
        finally:
            tests.send_signal(signal.SIGINT)  # if they still run, this lets them stop their servers and their Postgres

    passed = {case.get("classname") for case in ElementTree.parse(report).iter("testcase") if len(case) == 0}
    assert passed == {f"tests.docs.{path.stem}" for path in tree.glob("tests/docs/test_*.py")} - {
        "tests.docs.test_pages"
    }
