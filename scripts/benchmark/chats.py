"""Whole chat turns on AgentKit, beside the same agent with nothing stored, which is the limit."""

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version

from .aegra import aegra_python
from .entrants import Sample, entered, sample
from .figures import Figure, Target
from .latency import delayed
from .rig import Rig

FAR = 0.01  # seconds added to each round trip to Postgres


@dataclass(frozen=True)
class Run:
    ours: Sample
    limit: Sample


@dataclass(frozen=True)
class Share:
    """A speed, as a share of the limit's."""

    name: str
    unit: str
    read: Callable[[Sample], float]
    target: float  # for LangGraph

    def of(self, run: Run) -> float:
        ratio = self.read(run.ours) / self.read(run.limit)
        return 1 / ratio if self.unit == "ms" else ratio


SHARES = (
    Share("turn-1", "turns/s", lambda found: found.turn_1, 0.35),
    Share("turn-16", "turns/s", lambda found: found.turn_16, 0.5),
    Share("late turn", "ms", lambda found: found.late_ms, 0.25),
    Share("far-16", "turns/s", lambda found: found.far_16, 0.35),
)


def langgraph(rig: Rig) -> Iterator[Figure]:
    if not _can_run("langgraph", "langgraph"):
        return
    rig, peer = replace(rig, seconds=rig.seconds / 2), None
    if python := aegra_python():
        with delayed(rig, FAR) as route, entered(rig, "peer_aegra", route, python) as aegra:
            rig.settle()
            peer = sample(rig, aegra, weigh=True)
    else:
        print("langgraph: the peer, Aegra, was left out. It needs Python 3.12 or later; name one in AEGRA_PYTHON.")
    runs = _runs(rig, "langgraph", weigh=True)
    yield from _speeds("langgraph", runs, peer)
    yield from _disk(runs[0].ours, peer)


def openai(rig: Rig) -> Iterator[Figure]:
    if _can_run("openai", "openai-agents", since=(3, 10)):
        yield from _without_targets(rig, "openai")


def mlflow(rig: Rig) -> Iterator[Figure]:
    if _can_run("mlflow", "mlflow-skinny"):
        yield from _without_targets(rig, "mlflow")


def client(rig: Rig) -> Iterator[Figure]:
    return _without_targets(rig, "client")


def _can_run(name: str, package: str, since: tuple[int, int] = (3, 11)) -> bool:
    """Prints the framework's version, or why it is left out."""
    if sys.version_info < since:
        print(f"{name}: left out. It needs Python {since[0]}.{since[1]} or later.")
        return False
    print(f"{name}: {package} {version(package)}", flush=True)
    return True


def _without_targets(rig: Rig, name: str) -> Iterator[Figure]:
    for figure in _speeds(name, _runs(replace(rig, seconds=rig.seconds / 5), name)):
        yield replace(figure, target=None)


def _runs(rig: Rig, name: str, *, weigh: bool = False) -> list[Run]:
    """AgentKit and the limit take turns, so that both meet the same drift in the machine's speed."""
    with (
        delayed(rig, FAR) as route,
        entered(rig, f"chat_{name}", route) as ours,
        entered(rig, f"peer_volatile_{name}", None) as limit,
    ):
        rig.settle()
        return [Run(sample(rig, ours, weigh=weigh and run == 0), sample(rig, limit)) for run in range(rig.runs)]


def _speeds(name: str, runs: Sequence[Run], peer: Sample | None = None) -> Iterator[Figure]:
    for share in SHARES:
        ratios = [share.of(run) for run in runs]
        ours = statistics.median(share.read(run.ours) for run in runs)
        limit = statistics.median(share.read(run.limit) for run in runs)
        aegra = f", aegra {share.read(peer):,.1f}" if peer else ""
        detail = f"{share.unit}: agentkit {ours:,.1f}, limit {limit:,.1f}{aegra}"
        detail += f"; runs {min(ratios):.2f}x to {max(ratios):.2f}x"
        label = f"{name} {share.name} against the limit"
        yield Figure(label, statistics.median(ratios), "x", Target(">=", share.target), detail)
    trips = [_round_trips(run.ours) for run in runs]
    aegra = f"aegra {_round_trips(peer):.1f}; " if peer else ""
    detail = f"{aegra}runs {min(trips):.1f} to {max(trips):.1f}"
    yield Figure(f"{name} far-1, serial round trips a turn", statistics.median(trips), "", Target("<=", 15), detail)


def _round_trips(found: Sample) -> float:
    return (1 / found.far_1 - 1 / found.turn_1) / FAR


def _disk(ours: Sample, peer: Sample | None) -> Iterator[Figure]:
    assert ours.disk
    aegra = peer.disk if peer else None
    detail = f"aegra {aegra.per_text:.1f}x" if aegra else ""
    yield Figure("langgraph bytes on disk against the text", ours.disk.per_text, "x", Target("<=", 20), detail)
    detail = f"aegra {aegra.tenfold:.1f}x" if aegra else ""
    yield Figure("langgraph bytes stored for 10x the turns", ours.disk.tenfold, "x", Target("<=", 12), detail)
