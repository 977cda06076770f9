"""Usage: python -m preloaded DESCRIPTOR MODULE...

Imports the modules, then forks a child for each request on the socket DESCRIPTOR, until that is closed.
A request is four descriptors: the child's three streams, and a socket on which its orders and its fate travel.
"""

import gc
import json
import os
import runpy
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any


def preload(modules: list[str]) -> set[str]:
    """Returns the environment variables that the imports read by name. A child must have the same values."""
    consulted = set()
    kind = type(os.environ)
    look_up = kind.__getitem__

    def noting(self: Any, name: str) -> str:
        # wsgiref copies the whole environment, which would make every variable count.
        if sys._getframe(1).f_code.co_name not in ("__iter__", "copy"):
            consulted.add(os.fsdecode(name))
        return look_up(self, name)

    gc.disable()
    kind.__getitem__ = noting
    for module in modules:
        with suppress(ModuleNotFoundError):  # the release that tests/upgrade installs lacks some
            import_module(module)
    kind.__getitem__ = look_up
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    gc.enable()
    assert threading.active_count() == 1, "an import started a thread, which a child would lack"
    return consulted


def serve(requests: socket.socket) -> list[int]:
    """Returns only in a child, with the descriptors of its request."""
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            fork_and_watch(descriptors)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        reap_watchers()
    reap_watchers()
    os._exit(0)


def reap_watchers() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_and_watch(descriptors: list[int]) -> None:
    """Returns only in the child. This process stays to report the exit code, which only a parent can learn."""
    if (pid := os.fork()) == 0:
        return
    *streams, channel = descriptors
    try:
        for stream in streams:
            os.close(stream)
        os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def become_child(descriptors: list[int]) -> None:
    """Takes on the streams, folder, environment and arguments that a new interpreter would have been given."""
    *streams, channel = descriptors
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with socket.socket(fileno=channel) as test, test.makefile("rb") as lines:
        orders = json.loads(lines.readline())
        os.chdir(orders["cwd"])
        test.sendall(b"%d\n" % os.getpid())
    os.environ.clear()
    os.environ.update(orders["env"])
    sys.stdout.reconfigure(line_buffering=sys.stdout.isatty() and not sys.stdout.write_through)
    sys.path[0] = str(Path.cwd())
    sys.argv = orders["arguments"]


def main() -> None:
    requests = socket.socket(fileno=int(sys.argv[1]))
    requests.sendall(json.dumps(sorted(preload(sys.argv[2:]))).encode() + b"\n")
    become_child(serve(requests))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
