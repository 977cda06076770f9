"""Runs Schemathesis's command against a server. That command also loads this module, for its hook."""

import re
import subprocess
import sys

import schemathesis

from tests.support.servers import environment

CHECKS = ["status_code_conformance", "content_type_conformance", "response_schema_conformance"]
CONFIG = f"""
hooks = "{__name__}"

[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", "504"]  # a generated timeout may be very short
"""


@schemathesis.hook
def before_call(context, case, kwargs):
    """Nothing may wait for a time to come, or be refused at the door for naming an owner."""
    case.headers.pop("X-AgentKit-Owner", None)
    if isinstance(case.body, dict) and re.match(r"\d{4}-", str(case.body.get("run_at"))):
        case.body["run_at"] = "2020-01-01T00:00:00Z"


def fuzz(server, folder, *options):
    (folder / "schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/schema/openapi.json", *options]
    command += ["--checks", ",".join([*CHECKS, "not_a_server_error"]), "--generation-database", "none", "--no-shrink"]
    command += ["--exclude-operation-id", "streamSession", "--request-timeout", "60"]  # that stream has no end
    return subprocess.run(command, cwd=folder, env=environment() | {"no_proxy": "*"}, capture_output=True, text=True)
