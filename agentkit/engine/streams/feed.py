"""Tells this process's subscriptions what has been committed, here or anywhere else."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable

from agentkit.engine.loops import Loop
from agentkit.engine.streams.subscription import Subscription
from agentkit.store.budgets import SMALL_BYTES, Hold
from agentkit.store.functions import Functions
from agentkit.store.records import Event, Invocation, Progress

PAGE_BYTES = 256 * 1024
_REMEMBERED = 4096

_Place = tuple[Functions, int, int]


class Feed:
    """Has three sources: this worker's commits, other workers' hints, and one poll that backs those hints up."""

    def __init__(self, reads: Functions, interval: Callable[[], float]) -> None:
        self.poll = Loop(self.catch_up, interval)
        self.checks = Loop(self._check_some, interval)
        self._reads = reads
        self._closed = False
        self._subscriptions: dict[int, set[Subscription]] = {}
        self._unchecked: set[int] = set()
        self._pages: dict[_Place, asyncio.Task[list[Event]]] = {}
        # News of an invocation can arrive before accept's reply has told its subscriber the key, so it is kept.
        self._unclaimed_news: OrderedDict[int, Progress] = OrderedDict()

    def subscription(self, after: int | None, hold: Hold) -> Subscription:
        """A subscription that is yet to be attached to an invocation. Its holder must `detach` it."""
        return Subscription(after, hold, self._read_page)

    def attach(self, subscription: Subscription, key: int) -> None:
        if self._closed or subscription.closed:
            subscription.close()
            return
        subscription.key = key
        self._subscriptions.setdefault(key, set()).add(subscription)
        if news := self._unclaimed_news.get(key):
            subscription.advance(news.event_id, news.ended)

    def detach(self, subscription: Subscription) -> None:
        subscription.close()
        if others := self._subscriptions.get(subscription.key):
            others.discard(subscription)
            if not others:
                del self._subscriptions[subscription.key]

    def publish(self, key: int, events: list[Event]) -> None:
        """Passes on events that this process has just committed."""
        if key not in self._subscriptions:
            self._remember(Progress(key, events[-1].id))
        for subscription in self._subscriptions.get(key, ()):
            subscription.offer(events)

    def publish_end(self, invocation: Invocation, event_opening: str) -> None:
        """Passes on a result that this process has just committed."""
        if invocation.key not in self._subscriptions:
            self._remember(Progress(invocation.key, invocation.last_event_id, ended=True))
        size = len(invocation.result or "")
        for subscription in self._subscriptions.get(invocation.key, ()):
            if subscription.cursor is None:
                if size <= SMALL_BYTES or subscription.hold.try_take(size):
                    subscription.invocation = invocation
            elif size <= SMALL_BYTES:
                type, data = f"run.{invocation.status}", f"{event_opening}{invocation.result}}}"
                subscription.offer([Event(invocation.last_event_id, invocation.attempt, type, data)])
            subscription.advance(invocation.last_event_id, ended=True)

    def advance(self, news: Progress) -> None:
        if news.key not in self._subscriptions:
            self._remember(news)
        for subscription in self._subscriptions.get(news.key, ()):
            subscription.advance(news.event_id, news.ended)

    def check(self, key: int) -> None:
        """Asks the database how far an invocation is, without waiting for the poll."""
        if key in self._subscriptions:
            self._unchecked.add(key)
            self.checks.wake()

    async def catch_up(self) -> None:
        # Invocations that run here are looked up too: a second subscriber may have missed news that the first got.
        await self._look_up(self._subscriptions)

    def close(self) -> None:
        self._closed = True
        for subscriptions in self._subscriptions.values():
            for subscription in subscriptions:
                subscription.close()

    def __len__(self) -> int:
        return sum(map(len, self._subscriptions.values()))

    def _remember(self, news: Progress) -> None:
        known = self._unclaimed_news.get(news.key)
        if known is None or known.event_id < news.event_id:
            self._unclaimed_news[news.key] = news
            if len(self._unclaimed_news) > _REMEMBERED:
                self._unclaimed_news.popitem(last=False)

    async def _check_some(self) -> None:
        keys, self._unchecked = self._unchecked, set()
        await self._look_up(keys)

    async def _look_up(self, keys: Iterable[int]) -> None:
        known = [
            Progress(key, min(subscription.head for subscription in subscriptions))
            for key in keys
            if (subscriptions := self._subscriptions.get(key))
        ]
        if known:
            for news in await self._reads.read_progress(known):
                self.advance(news)

    async def _read_page(self, key: int, after: int, hold: Hold) -> list[Event]:
        return await self._reads.read_within(hold, lambda reads: self._read_shared(reads, key, after))

    async def _read_shared(self, reads: Functions, key: int, after: int) -> list[Event]:
        """Readers at the same place share one query, which none of them can cancel."""
        place = (reads, key, after)
        if place not in self._pages:
            self._pages[place] = asyncio.create_task(reads.read_events(key, after, PAGE_BYTES))
            self._pages[place].add_done_callback(lambda _: self._forget_page(place))
        return await asyncio.shield(self._pages[place])

    def _forget_page(self, place: _Place) -> None:
        task = self._pages.pop(place)
        if not task.cancelled():
            task.exception()  # or asyncio would log a failure that all readers have left behind
