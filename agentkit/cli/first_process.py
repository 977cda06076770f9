"""A container's command is process 1, to which Linux delivers SIGTERM only if it has a handler for it."""

import os
import signal
import sys


def die_at_sigterm() -> None:
    """Gives process 1 what any other process has by default."""
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))


def succeed_at_sigterm() -> None:
    """For a server. uvicorn raises the signal again once it has shut down, and that stop is no failure."""
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
