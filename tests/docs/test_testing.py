"""The agent of testing.md passes that page's tests."""

import subprocess
import sys
from pathlib import Path

from tests.docs.pages import example
from tests.support.servers import environment

AGENT = example("testing.md", "# refunds.py")
TESTS = example("testing.md", "# test_refunds.py")


def test_the_example_tests_pass():
    Path("refunds.py").write_text(AGENT.code)
    Path("test_refunds.py").write_text(TESTS.code)
    env = {**environment(), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    done = subprocess.run([sys.executable, "-m", "pytest", "-W", "error"], env=env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert " 2 passed " in done.stdout
