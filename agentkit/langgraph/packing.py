"""The values in a graph's state, as numbered rows. A message is stored once, however many checkpoints have it."""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

_LARGEST_INLINE = 128
_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})


class Value(msgspec.Struct, tag=0, array_like=True, frozen=True):
    """As LangGraph's serializer gives it."""

    encoding: str
    data: bytes


class Members(msgspec.Struct, tag=1, array_like=True):
    """A list that has a row for each member. A history is one run of numbers, unless it has been edited."""

    runs: list[tuple[int, int]]  # the first number, and the one after the last

    def numbers(self) -> Iterator[int]:
        return chain.from_iterable(range(*run) for run in self.runs)


Packed = Value | Members | int
"""A small value, a list of messages, or the number of a value's row."""


class Values:
    """Members of lists count up from 1, which keeps their runs long. Every other row of a thread counts down."""

    def __init__(self, rows: dict[int, Value], lowest_number: int) -> None:
        self.rows = rows
        self._numbers = {value: number for number, value in rows.items()}
        self._highest, self._lowest = max([0, *rows]), min(0, lowest_number)
        self._decoded: dict[int, BaseMessage] = {}  # a graph may change a message in place, so it is given copies
        self._by_message_id: dict[str | None, int] = {}

    def next_number(self) -> int:
        self._lowest -= 1
        return self._lowest

    def pack(self, value: Any, serde: SerializerProtocol) -> Packed:
        if type(value) is list and any(isinstance(each, BaseMessage) for each in value):
            return Members(_runs(self._pack_member(each, serde) for each in value))
        return self.pack_serialized(Value(*serde.dumps_typed(value)))

    def pack_serialized(self, value: Value) -> Packed:
        if len(value.data) <= _LARGEST_INLINE:
            return value
        return self._numbers.get(value) or self._add(self.next_number(), value)

    def unpack(self, packed: Packed, serde: SerializerProtocol) -> Any:
        if isinstance(packed, Members):
            return [self._unpack_member(number, serde) for number in packed.numbers()]
        return _load(self.rows[packed] if isinstance(packed, int) else packed, serde)

    def keep_only(self, values: Iterable[Packed]) -> None:
        used: set[int] = set()
        for packed in values:
            if isinstance(packed, Members):
                used.update(packed.numbers())
            elif isinstance(packed, int):
                used.add(packed)
        for number in self.rows.keys() - used:
            self._numbers.pop(self.rows.pop(number), None)
            decoded = self._decoded.pop(number, None)
            if decoded and self._by_message_id.get(decoded.id) == number:
                del self._by_message_id[decoded.id]

    def _pack_member(self, member: Any, serde: SerializerProtocol) -> int:
        is_message = isinstance(member, BaseMessage)
        number = self._by_message_id.get(member.id) if is_message else None
        if number and _are_equal(self._decoded[number], member):
            return number
        value = Value(*serde.dumps_typed(member))
        if not (number := self._numbers.get(value)):
            self._highest += 1
            number = self._add(self._highest, value)
        if is_message and number not in self._decoded:
            self._remember(number, _load(value, serde))
        return number

    def _unpack_member(self, number: int, serde: SerializerProtocol) -> Any:
        if number not in self._decoded:
            member = _load(self.rows[number], serde)
            if not self._remember(number, member):
                return member
        try:
            return _copy_of(self._decoded[number])
        except _NotPlain:
            return _load(self.rows[number], serde)

    def _remember(self, number: int, member: object) -> bool:
        if not (isinstance(member, BaseMessage) and member.id):
            return False
        self._decoded[number], self._by_message_id[member.id] = member, number
        return True

    def _add(self, number: int, value: Value) -> int:
        self.rows[number], self._numbers[value] = value, number
        return number


def _load(value: Value, serde: SerializerProtocol) -> Any:
    return serde.loads_typed((value.encoding, value.data))


def _are_equal(own: BaseMessage, other: BaseMessage) -> bool:
    try:
        return (
            type(other) is type(own)
            and other.__dict__ == own.__dict__
            and other.__pydantic_extra__ == own.__pydantic_extra__
        )
    except Exception:  # an artifact, such as an array, may refuse to be compared
        return False


class _NotPlain(Exception):
    pass


def _copy_of(message: BaseMessage) -> BaseMessage:
    """A deep copy, several times as fast as `deepcopy` or the serializer."""
    if message.__pydantic_extra__ or message.__pydantic_private__:
        raise _NotPlain
    twin = copy(message)
    fields = twin.__dict__
    for name, value in message.__dict__.items():
        if type(value) not in _IMMUTABLE:
            fields[name] = _plain_copy(value)
    return twin


def _plain_copy(value: Any) -> Any:
    if type(value) is dict:
        return {name: each if type(each) in _IMMUTABLE else _plain_copy(each) for name, each in value.items()}
    if type(value) is list:
        return [each if type(each) in _IMMUTABLE else _plain_copy(each) for each in value]
    raise _NotPlain


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    start = end = 0
    for number in numbers:
        if number != end:
            runs.append((start, end))
            start = number
        end = number + 1
    return [*runs[1:], (start, end)]
