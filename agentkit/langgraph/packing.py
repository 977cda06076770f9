"""The values in a graph's state, as numbered rows. A message is stored once, however many checkpoints have it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

_LARGEST_INLINE = 128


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


@dataclass(slots=True)
class _Decoded:
    """A graph may change a message in place, so the one that it is lent is compared with one that it never sees."""

    pristine: BaseMessage
    lent: BaseMessage

    def matches(self, message: BaseMessage) -> bool:
        own = self.pristine
        try:
            return (
                type(message) is type(own)
                and message.__dict__ == own.__dict__
                and message.__pydantic_extra__ == own.__pydantic_extra__
            )
        except Exception:  # an artifact, such as an array, may refuse to be compared
            return False


class Values:
    """Members of lists count up from 1, which keeps their runs long. Every other row of a thread counts down."""

    def __init__(self, rows: dict[int, Value], lowest_number: int) -> None:
        self.rows = rows
        self._numbers = {value: number for number, value in rows.items()}
        self._highest, self._lowest = max([0, *rows]), min(0, lowest_number)
        self._decoded: dict[int, _Decoded] = {}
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
            if decoded and self._by_message_id.get(decoded.pristine.id) == number:
                del self._by_message_id[decoded.pristine.id]

    def _pack_member(self, member: Any, serde: SerializerProtocol) -> int:
        is_message = isinstance(member, BaseMessage)
        number = self._by_message_id.get(member.id) if is_message else None
        if number and self._decoded[number].matches(member):
            return number
        value = Value(*serde.dumps_typed(member))
        if not (number := self._numbers.get(value)):
            self._highest += 1
            number = self._add(self._highest, value)
        if is_message and number not in self._decoded:
            self._remember(number, member, serde)
        return number

    def _unpack_member(self, number: int, serde: SerializerProtocol) -> Any:
        decoded = self._decoded.get(number)
        if decoded and decoded.matches(decoded.lent):
            return decoded.lent
        member = _load(self.rows[number], serde)
        if isinstance(member, BaseMessage):
            self._remember(number, member, serde)
        return member

    def _remember(self, number: int, message: BaseMessage, serde: SerializerProtocol) -> None:
        # Messages without an id may be equal and share a row, but must not become one object.
        if message.id and isinstance(pristine := _load(self.rows[number], serde), BaseMessage):
            self._decoded[number] = _Decoded(pristine, message)
            self._by_message_id[pristine.id] = number

    def _add(self, number: int, value: Value) -> int:
        self.rows[number], self._numbers[value] = value, number
        return number


def _load(value: Value, serde: SerializerProtocol) -> Any:
    return serde.loads_typed((value.encoding, value.data))


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    start = end = 0
    for number in numbers:
        if number != end:
            runs.append((start, end))
            start = number
        end = number + 1
    return [*runs[1:], (start, end)]
