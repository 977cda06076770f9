"""The benchmark still runs, and its own checks of the replies pass. Nothing here judges a speed."""

import math
import sys
from functools import partial

import pytest

from scripts.benchmark.figures import Figure, Target
from scripts.benchmark.latency import delayed
from scripts.benchmark.measures import MEASURES
from scripts.benchmark.rig import Rig
from scripts.benchmark.workloads import WORKLOADS, run_once
from tests.support.servers import Server


@pytest.fixture
def rig(postgres, tmp_path, monkeypatch):
    """Its servers are forked, since starting them is most of the work in so short a trial."""
    monkeypatch.setattr("scripts.benchmark.rig.Server", partial(Server, fork=True))
    return Rig(postgres, tmp_path, runs=1, seconds=0.05, scale=0.005)


@pytest.mark.slow
def test_the_six_workloads_run_through_the_delaying_proxy(rig, monkeypatch):
    monkeypatch.setenv("TESTS_FROM_SCRATCH", "1")  # as the benchmark starts its servers
    with delayed(rig) as route:
        assert route(rig.postgres.url()) != rig.postgres.url()
        figures = run_once(rig, "agentkit", list(WORKLOADS), route)
    assert figures.keys() == WORKLOADS.keys()
    assert all(figure > 0 for figure in figures.values())


# Left out: latency, steps and fan-out need DBOS, and kill, active, culprits, snapshot and waiting mostly wait.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"),
    {
        "idle": 3,
        "no-wait": 1,
        "history": 3,
        "backlog": 4,
        "replay": 4,
        "pressure": 4,
        "wake": 3,
        "caps": 6,
        "delayed": 4,
        "sessions": 3,
        "session-streams": 3,
        "erasure": 4,
    }.items(),
)
def test_a_measure_gives_its_figures_with_targets(rig, name, count):
    figures = list(MEASURES[name](rig))
    assert len(figures) == count
    assert all(figure.target and math.isfinite(figure.value) for figure in figures)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("langgraph", 7), ("openai", 5), ("mlflow", 5), ("client", 5)])
def test_a_chat_measure_gives_its_figures(rig, monkeypatch, name, count):
    monkeypatch.setenv("AEGRA_VENV", str(rig.directory / "aegra"))
    monkeypatch.setenv("AEGRA_PYTHON", "none")  # which leaves the peer out
    figures = list(MEASURES[name](rig))
    assert len(figures) == (0 if name in ("langgraph", "mlflow") and sys.version_info < (3, 11) else count)
    assert all(math.isfinite(figure.value) for figure in figures)


@pytest.mark.slow
def test_the_protocols_measure_gives_a_figure_for_each_protocol_and_agent(rig):
    figures = list(MEASURES["protocols"](rig))
    assert len(figures) == (4 if sys.version_info >= (3, 11) else 2)
    assert all(figure.target and math.isfinite(figure.value) for figure in figures)


@pytest.mark.parametrize(
    ("value", "target", "missed"),
    [
        (1.99, Target(">=", 2), True),
        (2, Target(">=", 2), False),
        (600, Target("<", 600), True),
        (10, Target("<=", 10), False),
        (11, Target("<=", 10), True),
        (11, None, False),
    ],
)
def test_a_figure_past_its_target_is_a_miss(value, target, missed):
    figure = Figure("label", value, "x", target)
    assert figure.missed == missed == ("MISSED" in str(figure))
