"""Runs examples, in this process or in a shell."""

import subprocess
import uuid
from pathlib import Path

from tests.support.servers import environment
from tests.support.waiting import wait_until
from tests.waiting.scripts import suspended


def run(*blocks, **assumed):
    """Runs the blocks as one module that already has the `assumed` names, and returns its globals."""
    names = {"__name__": __name__, **assumed}
    for block in blocks:
        # The padding makes a traceback give the page's own line numbers.
        exec(compile("\n" * block.line + block.code, block.page, "exec"), names)
    return names


def save(*blocks):
    """Writes each block to the file that its first line names, in the working directory."""
    for block in blocks:
        Path(block.code.partition("\n")[0].removeprefix("# ")).write_text(block.code)


def shell(script, **variables):
    """What the script prints. Any command that fails, fails the test."""
    env = {**environment(), "no_proxy": "*", **variables}
    return subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], env=env, text=True)


def call(http, input, headers=None, **fields):
    return http.post("/api/invocations", json={"id": str(uuid.uuid4()), "input": input, **fields}, headers=headers)


def output_of(http, input, headers=None, **fields):
    reply = call(http, input, headers, **fields)
    assert reply.status_code == 200, reply.text
    return reply.json()["output"]


def waits_for(server, id, name):
    """Returns once the invocation is suspended in the wait of that name, and in no other."""
    wait_until(lambda: [wait["name"] for wait in suspended(server, id)["waiting_for"]] == [name])
