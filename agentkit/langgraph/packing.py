"""The values in a graph's state, as numbered rows. A message is stored once, however many checkpoints have it."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

_LARGEST_INLINE = 128
_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
_form_of = attrgetter("__class__", "__dict__", "__pydantic_extra__")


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


class _Decoded:
    """A stored message. A graph may change a message in place, so it is given copies of this one.

    A turn copies and compares its whole history, and general tools for either would take most of its time.
    """

    __slots__ = ("_mutable", "form", "last_copy", "message", "number")

    def __init__(self, number: int, message: BaseMessage) -> None:
        self.number = number
        self.message = message
        self.form = _form_of(message)
        self.last_copy: BaseMessage | None = None
        self._mutable = [(name, value) for name, value in message.__dict__.items() if type(value) not in _IMMUTABLE]

    def copy(self) -> BaseMessage:
        message = self.message
        if message.__pydantic_extra__ or message.__pydantic_private__:
            raise _NotPlain
        fields = message.__dict__.copy()
        for name, value in self._mutable:
            fields[name] = _plain_copy(value)
        twin, assign = object.__new__(type(message)), object.__setattr__
        assign(twin, "__dict__", fields)
        assign(twin, "__pydantic_fields_set__", message.__pydantic_fields_set__.copy())
        assign(twin, "__pydantic_extra__", None if message.__pydantic_extra__ is None else {})
        assign(twin, "__pydantic_private__", None)
        self.last_copy = twin
        return twin


class Values:
    """Members of lists count up from 1, which keeps their runs long. Every other row of a thread counts down."""

    def __init__(self, rows: dict[int, Value], lowest_number: int) -> None:
        self.rows = rows
        self._numbers = {value: number for number, value in rows.items()}
        self._highest, self._lowest = max([0, *rows]), min(0, lowest_number)
        self._decoded: dict[int, _Decoded] = {}
        self._by_message_id: dict[str | None, _Decoded] = {}
        self._history: list[int] = []  # the longest list so far, which the next most often begins with
        self._lent: list[Any] = []  # the graph's own objects for it
        self._returned: list[Any] = []

    def next_number(self) -> int:
        self._lowest -= 1
        return self._lowest

    def pack(self, value: Any, serde: SerializerProtocol) -> Packed:
        if type(value) is list and any(isinstance(each, BaseMessage) for each in value):
            numbers = self._history_within(value)
            rest = value[len(numbers) :]
            numbers += [self._number_if_stored(each) or self._pack_member(each, serde) for each in rest]
            if len(numbers) >= len(self._history):
                self._history, self._lent = numbers, list(value)
            return Members(_runs(numbers))
        return self.pack_serialized(Value(*serde.dumps_typed(value)))

    def pack_serialized(self, value: Value) -> Packed:
        if len(value.data) <= _LARGEST_INLINE:
            return value
        return self._numbers.get(value) or self._add(self.next_number(), value)

    def unpack(self, packed: Packed, serde: SerializerProtocol) -> Any:
        if isinstance(packed, Members):
            numbers = list(packed.numbers())
            return self._lend_again(numbers, serde) or [self._unpack_member(number, serde) for number in numbers]
        return _load(self.rows[packed] if isinstance(packed, int) else packed, serde)

    def peek(self, members: Members, serde: SerializerProtocol) -> list[Any]:
        """Like `unpack`, for a reader that changes nothing."""
        decoded = self._decoded
        return [decoded[n].message if n in decoded else self._unpack_member(n, serde) for n in members.numbers()]

    def take_back(self) -> None:
        """The graph has stopped. Its messages can serve the next turn in place of new copies, if they are unchanged."""
        self._returned, self._lent = self._lent, []

    def keep_only(self, values: Iterable[Packed]) -> None:
        used: set[int] = set()
        for packed in values:
            if isinstance(packed, Members):
                used.update(packed.numbers())
            elif isinstance(packed, int):
                used.add(packed)
        for number in self.rows.keys() - used:
            self._numbers.pop(self.rows.pop(number), None)
            self._history = [] if number > 0 else self._history
            decoded = self._decoded.pop(number, None)
            if decoded and self._by_message_id.get(decoded.message.id) is decoded:
                del self._by_message_id[decoded.message.id]

    def _lend_again(self, numbers: list[int], serde: SerializerProtocol) -> list[Any] | None:
        """Only copies are lent. A message that the graph made may be a constant, which other sessions have too."""
        if len(numbers) != len(self._returned):
            return None
        returned, self._returned = self._returned, []
        if len(set(numbers)) != len(numbers) or not self._are_stored(returned, numbers):
            return None
        decoded, pairs = self._decoded, zip(returned, numbers, strict=True)
        return [each if each is decoded[n].last_copy else self._unpack_member(n, serde) for each, n in pairs]

    def _history_within(self, members: list[Any]) -> list[int]:
        length = len(self._history)
        has_it = length <= len(members) and self._are_stored(members[:length], self._history)
        return list(self._history) if has_it else []

    def _number_if_stored(self, member: Any) -> int | None:
        known = self._by_message_id.get(member.id) if isinstance(member, BaseMessage) else None
        return known.number if known and self._are_stored([member], [known.number]) else None

    def _are_stored(self, members: list[Any], numbers: list[int]) -> bool:
        try:
            return [*map(_form_of, members)] == [self._decoded[n].form for n in numbers]
        except Exception:  # one is no message, or has an artifact, such as an array, that refuses to be compared
            return False

    def _pack_member(self, member: Any, serde: SerializerProtocol) -> int:
        value = Value(*serde.dumps_typed(member))
        if not (number := self._numbers.get(value)):
            self._highest += 1
            number = self._add(self._highest, value)
        if isinstance(member, BaseMessage) and number not in self._decoded:
            self._remember(number, _load(value, serde))
        return number

    def _unpack_member(self, number: int, serde: SerializerProtocol) -> Any:
        if number not in self._decoded:
            member = _load(self.rows[number], serde)
            if not self._remember(number, member):
                return member
        try:
            return self._decoded[number].copy()
        except _NotPlain:
            return _load(self.rows[number], serde)

    def _remember(self, number: int, member: object) -> bool:
        if not (isinstance(member, BaseMessage) and member.id):
            return False
        self._decoded[number] = self._by_message_id[member.id] = _Decoded(number, member)
        return True

    def _add(self, number: int, value: Value) -> int:
        self.rows[number], self._numbers[value] = value, number
        return number


def _load(value: Value, serde: SerializerProtocol) -> Any:
    return serde.loads_typed((value.encoding, value.data))


class _NotPlain(Exception):
    pass


def _plain_copy(value: Any) -> Any:
    if type(value) is dict:
        return {k: v if type(v) in _IMMUTABLE else _plain_copy(v) for k, v in value.items()} if value else {}
    if type(value) is list:
        return [each if type(each) in _IMMUTABLE else _plain_copy(each) for each in value] if value else []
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
