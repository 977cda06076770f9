"""Tests wait for conditions, never for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout: float = 30) -> T:
    """Polls `condition` and returns its first truthy value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"the condition was still {value!r} after {timeout} s")
        time.sleep(0.02)
    return value
