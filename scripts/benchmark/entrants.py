"""The servers that take part in the chat measures, and what one run finds out about each."""

import asyncio
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .disk import file_bytes, growth, row_bytes
from .rig import Rig
from .talking import Talker, ask, ask_aegra

LONG_TURNS = 100
TURN_BYTES = 1400  # the text of one turn: a tool's result and an answer
_VARIABLES = {
    "LOG_LEVEL": "WARNING",
    "LANGSMITH_TRACING_V2": "false",  # overrides the other ways to turn LangSmith on
    "AEGRA_CONFIG": str(Path(__file__).parent / "apps/aegra.json"),
}


@dataclass(frozen=True)
class Entrant:
    near: Talker
    far: Talker | None
    """A second server, whose own database is behind the proxy. A limit has none."""
    url: str
    """The superuser's way in to the near database."""


@dataclass(frozen=True)
class Disk:
    per_text: float
    """Bytes of files for each byte of the long session's text."""
    tenfold: float
    """The bytes of that session's rows, over those of a session a tenth as long."""


@dataclass(frozen=True)
class Sample:
    turn_1: float
    turn_16: float
    late_ms: float
    far_1: float
    far_16: float
    disk: Disk | None


@contextmanager
def entered(rig: Rig, app: str, route: Callable[[str], str] | None, python: str | None = None) -> Iterator[Entrant]:
    """Starts an app and warms it up. `route` leads to a far database, and `python` is given for Aegra alone."""
    with ExitStack() as stack:
        talkers, urls = [], []
        for way in [str, route] if route else [str]:
            urls.append(stack.enter_context(rig.database(migrated=not app.startswith("peer_"))))
            server = stack.enter_context(rig.serve(app, way(urls[-1]), _VARIABLES, python=python))
            talkers.append(Talker(server.port, ask_aegra if python else ask))
            asyncio.run(talkers[-1].rate(2, min(rig.seconds, 0.5)))
        yield Entrant(talkers[0], talkers[1] if route else None, rig.postgres.url(urls[0].rpartition("/")[2]))


def sample(rig: Rig, entrant: Entrant, *, weigh: bool = False) -> Sample:
    """One run. A limit reaches no database, so it is as fast far from one as near it."""
    near = [asyncio.run(entrant.near.rate(clients, rig.seconds)) for clients in (1, 16)]
    tenth = rig.scaled(LONG_TURNS // 10)
    times, disk = _weighed(entrant, tenth) if weigh else (asyncio.run(entrant.near.session(10 * tenth)), None)
    far = [asyncio.run(entrant.far.rate(clients, rig.seconds)) for clients in (1, 16)] if entrant.far else near
    return Sample(near[0], near[1], 1000 * statistics.median(times[-tenth:]), far[0], far[1], disk)


def _weighed(entrant: Entrant, tenth: int) -> tuple[list[float], Disk]:
    """The times of the long session's turns, and what it stored."""
    with growth(row_bytes, entrant.url) as short:
        asyncio.run(entrant.near.session(tenth))
    with growth(row_bytes, entrant.url) as long, growth(file_bytes, entrant.url) as files:
        times = asyncio.run(entrant.near.session(10 * tenth))
    return times, Disk(files.bytes / (len(times) * TURN_BYTES), long.bytes / short.bytes)
