"""Runs the scripts of tests/node, whose packages `scripts/test` installs."""

import json
import shutil
import subprocess

from tests.support.servers import ROOT

FOLDER = ROOT / "tests/node"


def run_node(script, **arguments):
    """The script reads `arguments` as JSON from its standard input. Returns the JSON that it prints."""
    program = shutil.which("node")
    assert program and (FOLDER / "node_modules").is_dir(), "this test needs Node and its packages: run scripts/test"
    given = json.dumps(arguments)
    done = subprocess.run([program, script], cwd=FOLDER, input=given, capture_output=True, encoding="utf-8", timeout=90)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
