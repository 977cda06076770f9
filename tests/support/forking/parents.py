"""Keeps the preloaded parents, and picks the one that suits a command."""

import atexit
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.forking.process import Forked, Stream

_ROOT = Path(__file__).parents[3]
_ALWAYS = (
    "agentkit.server",
    "agentkit.cli.serve",
    "agentkit.client",
    "agentkit.memory.client",
    "uvicorn.lifespan.on",
    "uvicorn.loops.auto",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
    "uvloop",
    "httpcore",
    "agentkit.store.migrations.migrate",
    "sqlalchemy.dialects.postgresql.psycopg",
)
_SDK = ("databricks.sdk",)
# AgentKit acts on whether a framework is loaded, so only a project that imports the adapter gets its framework.
_FRAMEWORKS = {
    "from agentkit.langgraph import": ("langchain.agents", "langchain_openai", "openai.resources"),
    "from agentkit.openai import": ("agents", "agents.mcp", "openai.resources"),
}
# The interpreter and the C library read these as they start, without going through `os.environ`.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "DYLD_")


class _Parent:
    def __init__(self, modules: tuple[str, ...], env: Mapping[str, str]) -> None:
        self._modules = modules
        self._env = dict(env)
        self._requests, theirs = socket.socketpair()
        # The streams are pipes, so that Python does not take a child's for files in which it can seek.
        with theirs, tempfile.TemporaryFile("w+") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tests.support.forking.preloaded", str(theirs.fileno()), *modules],
                cwd=Path(__file__).parent,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            atexit.register(self._close)
            theirs.close()
            with self._requests.makefile("rb") as lines:
                consulted = lines.readline()
            errors.seek(0)
            # Tests read what a command prints, and would miss a warning that came before the fork.
            assert not (printed := errors.read()), f"importing {modules} printed:\n{printed}"
        self._consulted = set(json.loads(consulted))

    def suits(self, modules: tuple[str, ...], env: Mapping[str, str]) -> bool:
        """Whether importing `modules` under `env` would have come to the same."""
        differing = {name for name, _ in self._env.items() ^ env.items()}
        return modules == self._modules and not any(
            name in self._consulted or name.startswith(_READ_AT_START) for name in differing
        )

    def fork(self, descriptors: list[int]) -> None:
        socket.send_fds(self._requests, [b"."], descriptors)

    def _close(self) -> None:
        self._requests.close()
        self._process.communicate(timeout=60)


_parents: list[_Parent] = []
_lock = threading.Lock()


def start(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], streams: Sequence[Stream], fork: bool = True
) -> Forked | subprocess.Popen[str]:
    """Runs `command` in a session of its own. `streams` are its input, output and errors.

    Only `python -m ...` with this repository as its PYTHONPATH is forked. Anything else starts from scratch.
    """
    forkable = list(command[:2]) == [sys.executable, "-m"] and env.get("PYTHONPATH") == str(_ROOT)
    if not (fork and forkable) or os.environ.get("TESTS_FROM_SCRATCH"):
        stdin, stdout, stderr = streams
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            encoding="utf-8",
            start_new_session=True,
        )
    modules = _modules_for(command, cwd, env)
    with _lock:
        parent = next((each for each in _parents if each.suits(modules, env)), None)
        if parent is None:
            _parents.append(parent := _Parent(modules, env))
    return Forked(parent.fork, command, cwd, env, streams)


def _modules_for(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[str, ...]:
    """What the command is going to import. Whatever this misses, the child imports for itself."""
    adapter = cwd / "runtime/adapter.py"
    source = adapter.read_text() if adapter.exists() else ""
    return (
        *_ALWAYS,
        *(_SDK if "DATABRICKS_HOST" in env else ()),
        *(module for line, modules in _FRAMEWORKS.items() if line in source for module in modules),
    )
