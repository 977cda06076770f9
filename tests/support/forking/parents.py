"""Keeps the preloaded parents, and picks the one that suits a command."""

import atexit
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.forking.modules import modules_for
from tests.support.forking.process import Forked, Stream

_ROOT = Path(__file__).parents[3]
# The interpreter and the C library read these as they start, without going through `os.environ`.
_READ_AT_START = re.compile(r"PYTHON.*|LANG|LANGUAGE|LC_.*|TZ.*|LD_.*|DYLD_.*")


class _Parent:
    def __init__(self, python: str, modules: tuple[str, ...], env: Mapping[str, str]) -> None:
        self._python = python
        self._modules = modules
        self._env = dict(env)
        self._requests, theirs = socket.socketpair()
        # The streams are pipes, so that Python does not take a child's for files in which it can seek.
        with theirs, tempfile.TemporaryFile("w+") as errors:
            self._process = subprocess.Popen(
                [python, "-m", "preloaded", str(theirs.fileno()), *modules],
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

    def suits(self, python: str, modules: tuple[str, ...], env: Mapping[str, str]) -> bool:
        """Whether importing `modules` under `env` would have come to the same."""
        differing = {name for name, _ in self._env.items() ^ env.items()}
        return (python, modules) == (self._python, self._modules) and not any(
            name in self._consulted or _READ_AT_START.fullmatch(name) for name in differing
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

    Only `python -m ...` is forked, and only on this repository's code or, with an empty PYTHONPATH, on what another
    interpreter has installed. Anything else starts from scratch.
    """
    python = str(command[0])
    search_path = str(_ROOT) if python == sys.executable else ""
    forkable = list(command[1:2]) == ["-m"] and env.get("PYTHONPATH") == search_path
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
    modules = modules_for([*map(str, command)], cwd, env)
    with _lock:
        parent = next((each for each in _parents if each.suits(python, modules, env)), None)
        if parent is None:
            _parents.append(parent := _Parent(python, modules, env))
    return Forked(parent.fork, command, cwd, env, streams)


def run(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: Stream = subprocess.DEVNULL,
    timeout: float = 60,
) -> subprocess.CompletedProcess[str]:
    """Like `subprocess.run`, with both outputs captured as text."""
    with start(command, cwd=cwd, env=env, streams=(stdin, subprocess.PIPE, subprocess.PIPE)) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.wait(), stdout, stderr)
