"""A forked process behaves like a new one in the ways that tests rely on."""

import json
import os
import signal
import sys
from subprocess import PIPE, TimeoutExpired

import pytest

from tests.support.forking import parents
from tests.support.servers import environment

DESCRIBE = """
import atexit, json, os, sys

atexit.register(print, "bye", file=sys.stderr)
leads = os.getpid() == os.getpgrp() == os.getsid(0)
print(json.dumps([os.getpid(), leads, os.getcwd(), sys.argv[1:], os.environ.get("COLOUR"), sys.stdin.read()]))
sys.exit(7)
"""


@pytest.fixture(params=["forked", "from scratch"])
def start(request, tmp_path):
    def start(code, *arguments, **variables):
        (tmp_path / "program.py").write_text(code)
        command, env = [sys.executable, "-m", "program", *arguments], {**environment(), **variables}
        return parents.start(command, cwd=tmp_path, env=env, streams=[PIPE] * 3, fork=request.param == "forked")

    return start


def test_it_has_its_own_session_folder_arguments_environment_streams_and_exit_code(start, tmp_path):
    for variables in ({"COLOUR": "red"}, {}):
        with start(DESCRIBE, "a b", **variables) as process:
            stdout, stderr = process.communicate("é", timeout=60)
        assert json.loads(stdout) == [process.pid, True, str(tmp_path.resolve()), ["a b"], variables.get("COLOUR"), "é"]
        assert (stderr, process.returncode) == ("bye\n", 7)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_runs_until_a_signal_ends_it(start, number):
    with start("print('up'); input()") as process:
        assert process.stdout.readline() == "up\n"
        assert process.poll() is None
        with pytest.raises(TimeoutExpired):
            process.wait(0.01)
        process.send_signal(number)
        assert process.wait(30) == -number
    with pytest.raises(ProcessLookupError):
        os.kill(process.pid, 0)


def test_a_variable_that_an_import_reads_takes_effect(start):
    code = "from prometheus_client import values; print(values.ValueClass is values.MutexValue)"
    for variables, printed in [({}, "True\n"), ({"PROMETHEUS_MULTIPROC_DIR": "."}, "False\n")]:
        with start(code, **variables) as process:
            assert process.communicate(timeout=60) == (printed, "")
