"""Runs the reloading server as a child of `agentkit dev`, which outlives it in order to stop Postgres last.

The child has a session of its own. So the terminal's signals reach `dev` alone, and each becomes one orderly drain.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from agentkit.cli.dev.reloading import serve_with_reload


def exit_on_signals() -> None:
    """Makes a signal unwind the stack, so that a cluster which is still starting gets stopped."""

    def leave(number: int, _: FrameType | None) -> None:
        _handle_signals(lambda *_: None)
        sys.exit(128 + number)

    _handle_signals(leave)


def supervise(path: str, host: str, port: int, *, on_ready: Callable[[], None]) -> int:
    """Serves until a signal or a failure, and returns the exit status. A second Ctrl-C cuts the drain short."""
    received: list[int] = []
    _handle_signals(lambda number, _: received.append(number))
    lifeline, held_open = os.pipe()
    program = f"from {__name__} import serve; serve({path!r}, {host!r}, {port}, {lifeline})"
    child = subprocess.Popen([sys.executable, "-c", program], pass_fds=[lifeline], start_new_session=True)
    os.close(lifeline)

    def wait_until(condition: Callable[[], object]) -> None:
        while child.poll() is None and not condition():
            time.sleep(0.05)

    try:
        wait_until(lambda: received or _listening(host, port))
        if child.poll() is None and not received:
            on_ready()
        wait_until(lambda: received)
        child.terminate()
        wait_until(lambda: signal.SIGINT in received[1:])
    finally:
        with suppress(ProcessLookupError, PermissionError):  # macOS answers EPERM for a group of zombies
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        os.close(held_open)
    return 0 if received or child.returncode == 0 else 1


def serve(path: str, host: str, port: int, lifeline: int) -> None:
    """The child's side. If `dev` is killed, so is the server: an orphan would keep the port and its invocations."""

    def die_with_parent() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=die_with_parent, daemon=True).start()
    serve_with_reload(path, host, port)


def _handle_signals(handler: Callable[[int, FrameType | None], None]) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` leaves it
        signal.signal(signal.SIGHUP, handler)


def _listening(host: str, port: int) -> bool:
    with socket.socket() as trial:
        return trial.connect_ex((host, port)) == 0
