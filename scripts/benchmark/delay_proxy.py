"""A loopback TCP proxy that holds back everything the server sends, and so lengthens each round trip."""

import argparse
import asyncio
import selectors
from collections import deque
from typing import cast


class End(asyncio.Protocol):
    """Passes what it receives to the other end, `delay` seconds later and in order."""

    transport: asyncio.Transport
    other: "End"

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._held: deque[bytes | None] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._hold(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._hold(None)

    def _hold(self, data: bytes | None) -> None:
        self._held.append(data)
        if self._delay:
            asyncio.get_running_loop().call_later(self._delay, self._pass_on)
        else:
            self._pass_on()

    def _pass_on(self) -> None:
        if (data := self._held.popleft()) is None:
            self.other.transport.close()
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)


class ClientEnd(End):
    def __init__(self, upstream: int, delay: float) -> None:
        super().__init__(0)
        self._upstream = upstream
        self._is_connected = False
        self.other = End(delay)
        self.other.other = self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self.other, "127.0.0.1", self._upstream)
        self._is_connected = True
        self._pass_on()

    def _pass_on(self) -> None:
        """What comes before the server's end is open has to wait. Python 3.10 cannot pause a new connection."""
        while self._is_connected and self._held:
            super()._pass_on()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=int, help="the server's port")
    parser.add_argument("delay", type=float, help="in seconds")
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    # epoll and uvloop round timeouts to whole milliseconds; select does not.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    loop.run_until_complete(loop.create_server(lambda: ClientEnd(args.upstream, args.delay), "127.0.0.1", args.port))
    loop.run_forever()


if __name__ == "__main__":
    main()
