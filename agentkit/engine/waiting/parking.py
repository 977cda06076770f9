"""Tells whether a handler can do nothing until one of its waits ends.

asyncio has no public way to ask what a task is blocked on, so this looks inside tasks and coroutines. Whatever it does
not recognize counts as work in progress, and the wait then stays in memory.
"""

import asyncio
import gc
import inspect
from collections.abc import Container, Iterable, Iterator, Mapping
from types import CoroutineType, MethodType
from typing import Any

_Future = asyncio.Future[Any]
# Python 3.10 has neither class.
_GROUP: Any = getattr(asyncio, "TaskGroup", ())
_TIMEOUT: Any = getattr(asyncio, "Timeout", ())
_LINKS = {"coroutine": "cr_await", "async_generator": "ag_await", "generator": "gi_yieldfrom"}


def is_parked(root: _Future, waits: Container[_Future], stand_ins: Mapping[_Future, _Future]) -> bool:
    """Whether `root` depends on `waits` alone. A task in `stand_ins` counts as awaiting its stand-in."""
    todo, seen = [root], {root}
    while todo:
        future = todo.pop()
        if future in waits:
            continue
        causes = _causes_of(future, stand_ins.get(future))
        if causes is None:
            return False
        new = {cause for cause in causes if not cause.done()} - seen
        seen |= new
        todo += new
    return any(future in waits for future in seen)


def _causes_of(future: Any, stand_in: _Future | None) -> Iterable[_Future] | None:
    """The futures that it waits for, or None if there may be more to it."""
    if not isinstance(future, asyncio.Task):
        return getattr(future, "_children", None) or _shielded_by(future)  # a gather has children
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
    if stand_in:
        return None if stand_in.done() else [*grouped, stand_in]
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
    is_langgraphs = str(frame.f_globals.get("__name__")).startswith("langgraph.")
    if is_langgraphs and isinstance(frame.f_locals.get("self"), asyncio.Queue):
        return []  # it watches for what a graph's tasks stream, and they are awaited beside it
    return None


def _shielded_by(future: Any) -> Iterable[_Future] | None:
    """What is behind the future of an `asyncio.shield`. Only a callback of that future knows."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        if getattr(callback, "__module__", None) == "asyncio.tasks" and callback.__qualname__.startswith("shield."):
            return [inspect.getclosurevars(callback).nonlocals["inner"]]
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
