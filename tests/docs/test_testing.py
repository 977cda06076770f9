"""The agents of testing.md pass that page's tests."""

import subprocess
import sys

import pytest

from tests.docs.pages import example
from tests.docs.running import save
from tests.support.servers import environment

PLAIN = example("testing.md", "# refunds.py"), example("testing.md", "# test_refunds.py")
LANGGRAPH = example("testing.md", "# shop.py"), example("testing.md", "# test_shop.py")


@pytest.mark.slow
def test_the_example_tests_pass():
    has_langchain = sys.version_info >= (3, 11)
    save(*PLAIN, *(LANGGRAPH if has_langchain else ()))
    env = {**environment(), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    done = subprocess.run([sys.executable, "-m", "pytest", "-W", "error"], env=env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert f" {3 if has_langchain else 2} passed " in done.stdout
