"""Runs examples, in this process or in a shell."""

import subprocess
import uuid

from tests.support.servers import environment


def run(*blocks, **assumed):
    """Runs the blocks as one module that already has the `assumed` names, and returns its globals."""
    names = {"__name__": __name__, **assumed}
    for block in blocks:
        # The padding makes a traceback give the page's own line numbers.
        exec(compile("\n" * block.line + block.code, block.page, "exec"), names)
    return names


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
