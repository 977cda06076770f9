"""Tells whether a handler can do nothing until one of its waits ends.

asyncio has no public way to ask what a task is blocked on, so this looks inside tasks and coroutines. Whatever it does
not recognize counts as work in progress, and the wait then stays in memory.
"""

import asyncio
import gc
from collections.abc import Container, Iterable, Iterator, Mapping
from types import CoroutineType, MethodType
from typing import Any

_Future = asyncio.Future[Any]
# Python 3.10 has neither class.
_GROUP: Any = getattr(asyncio, "TaskGroup", ())
_TIMEOUT: Any = getattr(asyncio, "Timeout", ())
_LINKS = {"coroutine": "cr_await", "async_generator": "ag_await", "generator": "gi_yieldfrom"}


def is_parked(root: _Future, waits: Container[_Future], stand_ins: Mapping[_Future, _Future]) -> bool:
    """Whether `root` depends on `waits` alone. A task in `stand_ins` depends on its stand-in, whatever it awaits."""
    todo, seen = [root], {root}
    while todo:
        future = todo.pop()
        if future in waits:
            continue
        causes = [stand_ins[future]] if future in stand_ins else _causes_of(future)
        if causes is None:
            return False
        new = {cause for cause in causes if not cause.done()} - seen
        seen |= new
        todo += new
    return any(future in waits for future in seen)


def _causes_of(future: Any) -> Iterable[_Future] | None:
    """The futures that it waits for, or None if there may be more to it."""
    if not isinstance(future, asyncio.Task):
        return getattr(future, "_children", None)  # of a gather
    awaited: Any = getattr(future, "_fut_waiter", None)
    chain = list(_chain(future.get_coro()))
    if awaited is None or awaited.done() or not chain:
        return None
    grouped: list[_Future] = []
    for manager in (manager for coroutine in chain for manager in _managers_in(coroutine)):
        if isinstance(manager, _GROUP):
            grouped += manager._tasks
        elif manager.when() is not None:  # a timer in memory, which a suspension would lose
            return None
    innermost = chain[-1]
    joined = _joined_by(innermost) if isinstance(innermost, CoroutineType) else None
    return [*grouped, *([awaited] if joined is None else joined)]


def _joined_by(coroutine: "CoroutineType[Any, Any, Any]") -> Iterable[_Future] | None:
    """What one of asyncio's own ways to join tasks is waiting for. None if this is another coroutine."""
    name, frame = coroutine.__qualname__, coroutine.cr_frame
    assert frame
    if frame.f_globals.get("__name__") == "asyncio.tasks" and name == "_wait":
        return list(frame.f_locals["fs"]) if frame.f_locals["timeout"] is None else None
    if frame.f_globals.get("__name__") == "asyncio.taskgroups":
        return []  # its tasks are counted already
    return None


def _chain(awaitable: Any) -> Iterator[Any]:
    """A task's coroutines, from the outermost in."""
    while awaitable is not None:
        kind = type(awaitable).__name__
        if kind == "async_generator_asend":
            awaitable = gc.get_referents(awaitable)[0]
        elif kind in _LINKS:
            yield awaitable
            awaitable = getattr(awaitable, _LINKS[kind])
        else:
            return


def _managers_in(coroutine: Any) -> Iterator[Any]:
    """The task groups and timeouts that it has entered. A frame keeps each one, or its bound `__aexit__`."""
    for each in gc.get_referents(coroutine):
        manager = each.__self__ if type(each) is MethodType else each
        if type(manager) in (_GROUP, _TIMEOUT):
            yield manager
