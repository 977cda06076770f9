"""Measure AgentKit, and print each figure beside its target. Exits 1 if one is missed."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from agentkit.cli.serve import _raise_open_file_limit
from tests.support.ports import free_port
from tests.support.postgres import running_postgres
from tests.support.servers import configures_agentkit

from .figures import Figure
from .machine import describe
from .measures import MEASURES
from .rig import Rig
from .workloads import WORKLOADS, compare


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))


def parse_arguments() -> argparse.Namespace:
    names = ["workloads", *WORKLOADS, *MEASURES]
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--runs", type=count, default=3, help="how many runs a median is taken over (default: 3)")
    parser.add_argument("--seconds", type=positive, default=5, help="the length of one workload (default: 5)")
    parser.add_argument("--scale", type=positive, default=1, help="multiplies the measures' sizes (default: 1)")
    return parser.parse_args()


def measure(rig: Rig, only: list[str]) -> Iterator[Figure]:
    if chosen := [name for name in WORKLOADS if name in only or "workloads" in only]:
        yield from compare(rig, chosen)
    for name, figures in MEASURES.items():
        if name in only:
            yield from figures(rig)


def main() -> int:
    args, started, missed = parse_arguments(), time.monotonic(), []
    for variable in filter(configures_agentkit, list(os.environ)):
        del os.environ[variable]
    _raise_open_file_limit()
    # The servers are in sessions of their own, and end only if this process unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        TemporaryDirectory(prefix="agentkit-bench-") as folder,
        running_postgres(Path(folder, "postgres"), free_port()) as postgres,
    ):
        print(describe(postgres))
        print(f"--runs {args.runs} --seconds {args.seconds:g} --scale {args.scale:g}\n", flush=True)
        rig = Rig(postgres, Path(folder), args.runs, args.seconds, args.scale, settle=os.sync)
        for figure in measure(rig, args.only):
            print(figure, flush=True)
            if figure.missed:
                missed.append(figure.label)
    verdict = f"Missed: {'; '.join(missed)}" if missed else "No target was missed"
    print(f"\n{verdict}. This took {time.monotonic() - started:.0f} s.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
