"""Who gets a connection when the database has too few."""

import re
import socket
import time
from contextlib import suppress
from enum import IntEnum
from weakref import WeakKeyDictionary

import psycopg
from psycopg import AsyncConnection

# A failure to connect has no SQLSTATE, so its words are all there is to go by.
_NO_ROOM = re.compile("too many (connections|clients)|remaining connection slots|no more connections allowed")
_SECONDS_TO_STAND_BACK = 2.0


class Need(IntEnum):
    """The most pressing first."""

    WRITING = 0
    READING = 1
    LISTENING = 2
    READING_FASTER = 3


class Rationing:
    """When a connection is refused, one of lesser need is hung up, and such stay away for a while."""

    def __init__(self) -> None:
        self._open: WeakKeyDictionary[AsyncConnection, Need] = WeakKeyDictionary()
        self._barred_until = dict.fromkeys(Need, 0.0)

    def require_turn(self, need: Need) -> None:
        if need > Need.WRITING and time.monotonic() < self._barred_until[need]:
            raise psycopg.OperationalError("too many connections are open, and writing comes before reading")

    def note_open(self, connection: AsyncConnection, need: Need) -> None:
        self._open[connection] = need

    def note_failure(self, error: psycopg.Error, need: Need) -> None:
        if not is_no_room(error):
            return
        lesser = {each: other for each, other in self._open.copy().items() if other > need and not each.closed}
        if lesser:
            victim = max(lesser, key=lesser.__getitem__)
            self._open.pop(victim, None)
            sever(victim)
        for other in Need:
            if other > need or (other == need and not lesser):
                self._barred_until[other] = time.monotonic() + _SECONDS_TO_STAND_BACK


def is_no_room(error: psycopg.Error) -> bool:
    return bool(_NO_ROOM.search(str(error)))


def sever(connection: AsyncConnection) -> None:
    """Makes whatever waits on the connection fail at once. Any thread may call it."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
