"""Where metrics keep their numbers: a table with a row of floats for each process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

Row: TypeAlias = "memoryview[float]"

WIDTH = 512


@dataclass(frozen=True)
class Reading:
    cells: list[float]
    alive: bool


class Table(Protocol):
    row: Row
    """This process's own."""

    def read(self) -> list[Reading]:
        """The rows of all processes, dead ones included."""


class OwnTable:
    def __init__(self) -> None:
        self.row: Row = memoryview(bytearray(WIDTH * 8)).cast("d")

    def read(self) -> list[Reading]:
        return [Reading(list(self.row), alive=True)]


open_table: Callable[[], Table] = OwnTable
"""A process that is one of a server's several workers replaces this before it builds any application."""
