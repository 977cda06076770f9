"""Counters, gauges and histograms that cost an addition to record, and that prometheus-client writes out."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from typing import TypeVar

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from agentkit.telemetry.metrics import cells
from agentkit.telemetry.metrics.cells import Row


@dataclass(slots=True)
class Number:
    """A counter or a gauge."""

    row: Row
    cell: int

    def add(self, amount: float = 1) -> None:
        self.row[self.cell] += amount

    def set(self, value: float) -> None:
        self.row[self.cell] = value


@dataclass(slots=True)
class Histogram:
    """Has a cell for its sum, then one for each bucket."""

    row: Row
    cell: int
    bounds: Sequence[float]

    def observe(self, value: float) -> None:
        row, cell = self.row, self.cell
        row[cell] += value
        row[cell + 1 + bisect_left(self.bounds, value)] += 1


T = TypeVar("T", bound=Number | Histogram)


@dataclass
class _Family:
    name: str
    help: str
    type: str
    series: list[tuple[dict[str, str], Number | Histogram]]


class Instruments:
    """Lays out one application's row. Each series is declared at the start, so all processes agree on its place."""

    def __init__(self) -> None:
        self._table = cells.open_table()
        self._families: dict[str, _Family] = {}
        self._width = 0

    def counter(self, name: str, help: str, **labels: str) -> Number:
        return self._declare(name, help, "counter", labels, Number(self._table.row, self._take(1)))

    def gauge(self, name: str, help: str) -> Number:
        gauge = self._declare(name, help, "gauge", {}, Number(self._table.row, self._take(1)))
        gauge.set(0)  # the row may have been a dead process's
        return gauge

    def histogram(self, name: str, help: str, bounds: Sequence[float], **labels: str) -> Histogram:
        histogram = Histogram(self._table.row, self._take(len(bounds) + 2), [*map(float, bounds), float("inf")])
        return self._declare(name, help, "histogram", labels, histogram)

    def collect(self) -> Iterator[Metric]:
        """Adds the processes up. What a dead one counted stays, and its gauges do not."""
        readings = self._table.read()
        columns = list(zip(*(reading.cells for reading in readings), strict=True))
        totals = [sum(column) for column in columns]
        alive = [reading.alive for reading in readings]
        for family in self._families.values():
            metric = Metric(family.name, family.help, family.type)
            for labels, instrument in family.series:
                if isinstance(instrument, Histogram):
                    _add_histogram(metric, labels, instrument.bounds, totals[instrument.cell :])
                elif family.type == "gauge":
                    metric.add_sample(family.name, labels, sum(compress(columns[instrument.cell], alive)))
                else:
                    metric.add_sample(f"{family.name}_total", labels, totals[instrument.cell])
            yield metric

    def _take(self, width: int) -> int:
        self._width += width
        assert self._width < cells.WIDTH, "the row is full"
        return self._width - width

    def _declare(self, name: str, help: str, type: str, labels: dict[str, str], instrument: T) -> T:
        family = self._families.setdefault(name, _Family(f"agentkit_{name}", help, type, []))
        family.series.append((labels, instrument))
        return instrument


def _add_histogram(metric: Metric, labels: dict[str, str], bounds: Sequence[float], totals: Sequence[float]) -> None:
    counts = list(accumulate(totals[1 : 1 + len(bounds)]))
    for bound, count in zip(bounds, counts, strict=True):
        metric.add_sample(f"{metric.name}_bucket", {**labels, "le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
    metric.add_sample(f"{metric.name}_count", labels, counts[-1])
    metric.add_sample(f"{metric.name}_sum", labels, totals[0])
