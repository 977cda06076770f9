"""Lets each worker process of one server read the metrics of all, through memory that they share.

prometheus-client's own multiprocess mode is switched on for the whole interpreter, merges its applications, and
needs named files, which outlive a server that is killed.
"""

import fcntl
import mmap
import os
import tempfile
from itertools import count
from typing import IO

from agentkit.errors import SetupError
from agentkit.telemetry.metrics import cells
from agentkit.telemetry.metrics.cells import WIDTH, Reading, Row

_ROWS = 256
_TABLE_BYTES = _ROWS * WIDTH * 8
_USED = WIDTH - 1

_mapped: list[Row] = []
"""Never released: a mapping has a descriptor of the file, and closing any of those drops all of a process's locks."""


def create_memory() -> IO[bytes]:
    """A file without a name, which is gone once the last process that has it open is."""
    return os.fdopen(os.memfd_create("agentkit"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def use_memory(descriptor: int) -> None:
    """From now on, the nth table that this process opens is also the nth of every other process with that file."""
    os.set_inheritable(descriptor, False)
    numbers = count()
    cells.open_table = lambda: SharedTable(descriptor, next(numbers))


class SharedTable:
    """A process owns the row that it holds a file lock on, so writing takes no further lock.

    The kernel frees the lock when the process dies. Its replacement then counts on in the same row.
    """

    def __init__(self, descriptor: int, number: int) -> None:
        self._descriptor = descriptor
        self._start = number * (_TABLE_BYTES + mmap.ALLOCATIONGRANULARITY)
        os.pwrite(descriptor, b"\0", self._start + _TABLE_BYTES)  # unlike truncating, this cannot shrink the file
        table = memoryview(mmap.mmap(descriptor, _TABLE_BYTES, offset=self._start)).cast("d")
        self._rows = [table[start : start + WIDTH] for start in range(0, len(table), WIDTH)]
        _mapped.append(table)
        self._own = next((index for index in range(_ROWS) if self._lock(index, fcntl.LOCK_EX)), None)
        if self._own is None:
            raise SetupError(f"A server can have at most {_ROWS} worker processes.")
        self.row: Row = self._rows[self._own]
        self.row[_USED] = 1

    def read(self) -> list[Reading]:
        return [Reading(list(row), self._is_owned(index)) for index, row in enumerate(self._rows) if row[_USED]]

    def _is_owned(self, index: int) -> bool:
        if index == self._own or not self._lock(index, fcntl.LOCK_SH):
            return True
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._start + index)
        return False

    def _lock(self, index: int, kind: int) -> bool:
        try:
            fcntl.lockf(self._descriptor, kind | fcntl.LOCK_NB, 1, self._start + index)
        except (BlockingIOError, PermissionError):
            return False
        return True
