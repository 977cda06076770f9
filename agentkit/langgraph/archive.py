"""A session's checkpoints in memory, and what Postgres lacks of them. The structs here are a stored format."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agentkit.langgraph.packing import Packed, Value, Values
from agentkit.store.records import GraphRow

_COPIES_OF_DATA = 3  # serialized, decoded, and as the graph last had it
_BYTES_PER_ROW = 3500


class Place(NamedTuple):
    thread: str  # empty for the session's own, so that a fork can use the same rows
    namespace: str


class Saved(msgspec.Struct, tag=2, array_like=True):
    """A checkpoint."""

    place: Place
    id: str
    parent: str | None
    turn: str | None
    outer: dict[str, str]  # for a subgraph: by namespace, the checkpoints whose tasks it runs in
    deltas: list[str]  # the channels that are rebuilt from earlier checkpoints' writes
    versions: dict[str, str | int | float]
    channels: dict[str, Packed]
    rest: Value  # the checkpoint's other fields
    metadata: Value
    is_end: bool = False  # its run has nothing more to do
    rank: int = 0  # later ones have higher ranks. Ids are times, which the replicas' clocks may disagree on


class TaskWrites(msgspec.Struct, tag=3, array_like=True):
    place: Place
    checkpoint: str
    task: str
    path: str
    writes: dict[int, tuple[str, Packed]]  # by index: a channel and its value


_Row = Value | Saved | TaskWrites
_ROWS: msgspec.msgpack.Decoder[_Row] = msgspec.msgpack.Decoder(_Row)
_Key = tuple[Place, str]


class Archive:
    """Rows never change. So what has to be written is the difference between two sets of numbers."""

    def __init__(self, stored: Iterable[GraphRow] = ()) -> None:
        rows, self._sizes = {}, dict[int, int]()
        for number, data in stored:
            rows[number], self._sizes[number] = _ROWS.decode(data), len(data)
        self.values = Values({n: row for n, row in rows.items() if isinstance(row, Value)}, min(rows, default=0))
        self._checkpoints: dict[_Key, tuple[int, Saved]] = {}
        self._writes: dict[_Key, dict[str, tuple[int, TaskWrites]]] = {}
        for number, row in rows.items():
            if not isinstance(row, Value):
                self._file(number, row)
        self.has_changed = False
        """Since the last difference was taken."""
        self._rank = self._last_rank_read = max((saved.rank for _, saved in self._checkpoints.values()), default=0)

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    @property
    def footprint(self) -> int:
        """About how many bytes of memory it takes. A short message takes over ten times its size as stored."""
        return _COPIES_OF_DATA * self.size + _BYTES_PER_ROW * len(self._sizes)

    def add(self, row: Saved | TaskWrites) -> None:
        """It replaces the checkpoint of the same id, or the writes of the same task."""
        if isinstance(row, Saved):
            self._rank += 1
            known = self.find(row.place, row.id)
            row = replace(row, rank=known.rank if known else self._rank)
        self._file(self.values.next_number(), row)
        self.has_changed = True

    def checkpoints(self) -> list[Saved]:
        """Newest first."""
        return sorted((saved for _, saved in self._checkpoints.values()), key=_rank_of, reverse=True)

    def find(self, place: Place, id: str | None) -> Saved | None:
        found = self._checkpoints.get((place, id or ""))
        return found[1] if found else None

    def latest(self, place: Place) -> Saved | None:
        return max((each for _, each in self._checkpoints.values() if each.place == place), key=_rank_of, default=None)

    def writes_of(self, place: Place, checkpoint: str) -> dict[str, TaskWrites]:
        return {task: writes for task, (_, writes) in self._writes.get((place, checkpoint), {}).items()}

    def remove(self, is_unwanted: Callable[[Saved], bool]) -> None:
        for saved in filter(is_unwanted, self.checkpoints()):
            del self._checkpoints[saved.place, saved.id]
            self._writes.pop((saved.place, saved.id), None)
            self.has_changed = True

    def prune(self, *, can_undo: bool) -> None:
        """Keeps the latest checkpoint of each place and, to undo its turn, the last one from before that."""
        latest: dict[Place, Saved] = {}
        earlier: dict[Place, Saved] = {}
        for saved in self.checkpoints():
            if latest.setdefault(saved.place, saved).turn != saved.turn and can_undo:
                earlier.setdefault(saved.place, saved)
        ends = {(saved.place, saved.id): saved for saved in chain(latest.values(), earlier.values())}

        def is_past(place: Place, id: str) -> bool:
            """Writes and subgraphs can be ahead of the checkpoint that they belong to."""
            if (place, id) in self._checkpoints:
                return (place, id) not in ends
            is_by_our_clock = place in latest and latest[place].rank > self._last_rank_read
            return is_by_our_clock and id < latest[place].id

        def has_returned(saved: Saved) -> bool:
            is_task = ":" in saved.place.namespace  # otherwise the subgraph remembers from one call to the next
            return is_task and any(is_past(Place(saved.place.thread, name), id) for name, id in saved.outer.items())

        whole = {key: end for key, end in ends.items() if not has_returned(end)}
        ancestors = {(each.place, each.id): end.deltas for end in whole.values() for each in self._ancestors(end)}
        kept = whole.keys() | ancestors.keys()
        for key in [key for key in self._writes if key not in kept and is_past(*key)]:
            del self._writes[key]
        self.remove(lambda saved: (saved.place, saved.id) not in kept)
        for key in ancestors.keys() - whole.keys():
            self._narrow(key, ancestors[key])

    def take_difference(self) -> tuple[list[GraphRow], list[int]]:
        """The rows to add and the numbers to drop. From now on they count as stored."""
        checkpoints = dict(self._checkpoints.values())
        writes = {number: row for tasks in self._writes.values() for number, row in tasks.values()}
        in_checkpoints = (packed for saved in checkpoints.values() for packed in saved.channels.values())
        in_writes = (packed for row in writes.values() for _, packed in row.writes.values())
        self.values.keep_only(chain(in_checkpoints, in_writes))

        rows: dict[int, _Row] = {**self.values.rows, **checkpoints, **writes}
        added = [(number, msgspec.msgpack.encode(rows[number])) for number in rows.keys() - self._sizes.keys()]
        dropped = list(self._sizes.keys() - rows.keys())
        self._sizes.update((number, len(data)) for number, data in added)
        for number in dropped:
            del self._sizes[number]
        self.has_changed = False
        return added, dropped

    def _ancestors(self, saved: Saved) -> Iterator[Saved]:
        """Back to where each DeltaChannel has a whole value."""
        lacking = {name for name in saved.deltas if name in saved.versions}.difference(saved.channels)
        while lacking and (parent := self.find(saved.place, saved.parent)):
            yield (saved := parent)
            lacking.difference_update(saved.channels)

    def _narrow(self, key: _Key, names: list[str]) -> None:
        """Leaves a checkpoint only these channels and their writes. The others' old values may be large."""
        _, saved = self._checkpoints[key]
        channels = {name: packed for name, packed in saved.channels.items() if name in names}
        if len(channels) == len(saved.channels):
            return
        self._file(self.values.next_number(), replace(saved, channels=channels))
        for _, task in self._writes.pop(key, {}).values():
            if writes := {index: write for index, write in task.writes.items() if write[0] in names}:
                self.add(replace(task, writes=writes))

    def _file(self, number: int, row: Saved | TaskWrites) -> None:
        if isinstance(row, Saved):
            self._checkpoints[row.place, row.id] = number, row
        else:
            self._writes.setdefault((row.place, row.checkpoint), {})[row.task] = number, row


def _rank_of(saved: Saved) -> int:
    return saved.rank
