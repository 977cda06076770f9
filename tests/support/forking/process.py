"""A test's handle on a forked process."""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

Stream = int | IO[bytes]
"""A descriptor, an open file, `subprocess.PIPE` or `subprocess.DEVNULL`."""


class Forked:
    """Works like `subprocess.Popen` with `start_new_session=True` and `encoding="utf-8"`."""

    def __init__(
        self,
        fork: Callable[[list[int]], None],
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        streams: Sequence[Stream],
    ) -> None:
        self.args = command
        self.returncode: int | None = None
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as given:
            ends = [_ends_of(stream, mode, given) for stream, mode in zip(streams, "wrr", strict=True)]
            fork([*(descriptor for descriptor, _ in ends), theirs.fileno()])
        self.stdin, self.stdout, self.stderr = (pipe for _, pipe in ends)
        orders = {"arguments": command[2:], "cwd": cwd, "env": dict(env)}
        self._channel.settimeout(60)
        self._channel.sendall(json.dumps(orders, default=os.fspath).encode() + b"\n")
        self.pid = self._read_number()
        assert self.pid > 1, f"{command} could not be started in {cwd}"  # an exit code came instead

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        # While one thread waits, another must still be able to poll, and so to send a signal.
        if not self._lock.acquire(timeout=-1 if timeout is None else timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        try:
            if self.returncode is None:
                self._channel.settimeout(timeout)
                self.returncode = self._read_number()
                self._channel.close()
            return self.returncode
        except (TimeoutError, BlockingIOError):
            raise subprocess.TimeoutExpired(self.args, timeout) from None
        finally:
            self._lock.release()

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def communicate(self, input: str | None = None, timeout: float | None = None) -> tuple[str | None, str | None]:
        """Unlike Popen's, this kills a process that outlasts `timeout`."""
        with ThreadPoolExecutor() as threads:
            fed = threads.submit(self._feed, input)
            outputs = [pipe and threads.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            except BaseException:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)  # the threads end only once the pipes have no writer
                raise
        fed.result()
        stdout, stderr = (output and output.result() for output in outputs)
        return stdout, stderr

    def __enter__(self) -> "Forked":
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in filter(None, (self.stdout, self.stderr, self.stdin)):
            with suppress(BrokenPipeError):
                pipe.close()
        self.wait()

    def _feed(self, input: str | None) -> None:
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input or "")

    def _read_number(self) -> int:
        """One line, and nothing of the next, which is the exit code of a quick process."""
        line, end, _ = self._channel.recv(32, socket.MSG_PEEK).partition(b"\n")
        assert end, f"the parent of {self.args} is gone"
        return int(self._channel.recv(len(line) + 1))


def _ends_of(stream: Stream, mode: str, given: ExitStack) -> tuple[int, IO[str] | None]:
    """The child's descriptor and, for a pipe, our end opened in `mode`. `given` closes what only the child needs."""
    if stream == subprocess.PIPE:
        ours, theirs = os.pipe() if mode == "r" else reversed(os.pipe())
        given.callback(os.close, theirs)
        return theirs, os.fdopen(ours, mode, encoding="utf-8")
    if stream == subprocess.DEVNULL:
        stream = given.enter_context(Path(os.devnull).open("r+b"))  # noqa: SIM115
    return stream if isinstance(stream, int) else stream.fileno(), None
