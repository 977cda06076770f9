"""Runs the scripts of tests/node, whose packages `scripts/test` installs."""

import atexit
import json
import shutil
import subprocess
from functools import cache

from tests.support.servers import ROOT

FOLDER = ROOT / "tests/node"


def run_node(script, **arguments):
    """Calls the script's default export with `arguments`, and returns its result. All calls share one process."""
    node = _node()
    try:
        print(json.dumps({"script": script, "given": arguments}), file=node.stdin, flush=True)
        answer = json.loads(node.stdout.readline())
    except BaseException:  # Node has died, or the test has timed out. The next test must not get this one's answer.
        _end(node)
        _node.cache_clear()
        raise
    assert "error" not in answer, answer["error"]
    return answer["result"]


@cache
def _node():
    program = shutil.which("node")
    assert program and (FOLDER / "node_modules").is_dir(), "this test needs Node and its packages: run scripts/test"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    node = subprocess.Popen([program, "calling.js"], cwd=FOLDER, encoding="utf-8", **pipes)
    atexit.register(_end, node)
    return node


def _end(node):
    with node:
        node.kill()
