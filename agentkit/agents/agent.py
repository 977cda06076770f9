"""One agent: its handlers, its retry policy and its caps."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from litestar.utils import is_async_callable

from agentkit.context import InvocationContext
from agentkit.retry import Retry
from agentkit.store.agents import Duty

Handler = Callable[[Any, InvocationContext], Awaitable[Any]]
H = TypeVar("H", bound=Handler)

_LARGEST_CAP = 10**9


class Agent:
    """What `app.agent()` returns."""

    def __init__(
        self,
        name: str,
        *,
        retry: Retry | None = None,
        max_active: int | None = None,
        max_active_per_owner: int | None = None,
        public: bool = True,
    ) -> None:
        if not isinstance(retry, Retry | None):
            raise TypeError(f"retry takes a Retry, such as Retry(attempts=3), not {retry!r:.80}")
        if not isinstance(public, bool):
            raise TypeError(f"public is True or False, not {public!r:.80}")
        for what, cap in (("max_active", max_active), ("max_active_per_owner", max_active_per_owner)):
            if not (cap is None or (type(cap) is int and 1 <= cap <= _LARGEST_CAP)):
                raise ValueError(f"{what} must be a whole number from 1 to 1e9, or None for no cap, not {cap!r:.80}")
        self.name = name
        self._retry = retry
        self._caps = (max_active, max_active_per_owner)
        self._public = public
        self._handlers: dict[str, Handler] = {}

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def invoke(self, handler: H) -> H:
        """Registers the function that runs each of this agent's invocations."""
        return self._add_handler("invoke", handler)

    def recover(self, handler: H) -> H:
        """Registers the function that takes over one whose attempt was interrupted."""
        return self._add_handler("recover", handler)

    def _add_handler(self, role: str, handler: H) -> H:
        check_handler(role, handler, "input")
        if role in self._handlers:
            whose = f"The agent {self.name!r}" if self.name else "This server"
            raise ValueError(f"{whose} already has its {role} handler.")
        self._handlers[role] = handler
        return handler

    def _handler_for(self, context: InvocationContext) -> Handler:
        # A wake goes to any worker, also to one of a release that has dropped its recover handler.
        recover = self._handlers.get("recover") if context.is_recovery else None
        return recover or self._handlers["invoke"]

    def _duty(self, *, runs: bool) -> Duty:
        return Duty(self.name, runs, "recover" in self._handlers, self._public, *self._caps)


def check_handler(role: str, handler: Handler, first_argument: str) -> None:
    if not is_async_callable(handler):
        raise TypeError(f"The {role} handler must be an async function that returns its result.")
    try:
        # A decorator may supply arguments, so the signature that counts is the wrapper's own.
        inspect.signature(handler, follow_wrapped=False).bind(first_argument, "context")
    except TypeError as error:
        raise TypeError(f"The {role} handler must take two arguments, ({first_argument}, context): {error}.") from None
