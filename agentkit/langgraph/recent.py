"""The archives of sessions that this process has just served, so that their next turns need not read them."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from uuid import UUID

from agentkit.langgraph.archive import Archive

_MAX_BYTES = 64 * 1024 * 1024

Session = tuple[str, str]
"""An owner and a session's id."""


@dataclass(frozen=True)
class Known:
    archive: Archive
    version: UUID
    """It is of use only if Postgres still has this version."""


class Recent:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # the applications in a process may have event loops of their own
        self._known: OrderedDict[Session, Known] = OrderedDict()
        self._bytes = 0

    def take(self, session: Session) -> Known | None:
        """A turn changes its archive, so nobody else may have it meanwhile."""
        with self._lock:
            return self._pop(session)

    def put(self, session: Session, known: Known) -> None:
        if (footprint := known.archive.footprint) <= _MAX_BYTES:
            with self._lock:
                self._pop(session)
                self._known[session] = known
                self._bytes += footprint
                while self._bytes > _MAX_BYTES:
                    self._pop(next(iter(self._known)))

    def _pop(self, session: Session) -> Known | None:
        known = self._known.pop(session, None)
        self._bytes -= known.archive.footprint if known else 0
        return known
