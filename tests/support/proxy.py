"""A loopback TCP proxy in front of Postgres that fails in the ways a network does."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from psycopg.conninfo import conninfo_to_dict, make_conninfo

_READY_FOR_QUERY = b"Z\0\0\0\x05I"


@dataclass(eq=False)
class Circuit:
    client: socket.socket
    server: socket.socket
    greeting: bytes = b""
    silent: bool = False
    doomed_by: threading.Event | None = None
    swallowed: bytearray = field(default_factory=bytearray)

    def cut(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, url: str) -> None:
        self._upstream = ("127.0.0.1", int(conninfo_to_dict(url)["port"]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = make_conninfo(url, port=self._listener.getsockname()[1], sslmode="disable", gssencmode="disable")
        self._circuits: set[Circuit] = set()
        self._trap: tuple[tuple[bytes, ...], bytes, threading.Event] | None = None
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()

    def lose_reply(self, *to: str, holding: str = "") -> threading.Event:
        """Cuts the connection after the commit of a statement with all the texts in `to`, before any of its reply.

        It happens once, to the first such reply that holds the text `holding`, and then sets the event.
        """
        self._trap = (tuple(text.encode() for text in to), holding.encode(), threading.Event())
        return self._trap[2]

    def silence(self, job: str) -> int:
        """Drops all traffic of today's connections for that job, without closing them. Returns how many."""
        chosen = [circuit for circuit in list(self._circuits) if f"agentkit {job}".encode() in circuit.greeting]
        for circuit in chosen:
            circuit.silent = True
        return len(chosen)

    def cut_all(self) -> None:
        for circuit in list(self._circuits):
            circuit.cut()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._threads[0].join(5)
        self.cut_all()
        for thread in self._threads:
            thread.join(5)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._threads = [thread for thread in self._threads if thread.is_alive()]
                self._threads.append(threading.Thread(target=self._serve, args=[client], daemon=True))
                self._threads[-1].start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            circuit = Circuit(client, server)
            self._circuits.add(circuit)
            replies = threading.Thread(target=self._pass_replies, args=[circuit], daemon=True)
            replies.start()
            self._pass_requests(circuit)
            replies.join()
            self._circuits.discard(circuit)

    def _pass_requests(self, circuit: Circuit) -> None:
        with suppress(OSError):
            while data := circuit.client.recv(1 << 16):
                circuit.greeting = circuit.greeting or data
                if (trap := self._trap) and all(text in data for text in trap[0]):
                    circuit.doomed_by = trap[2]
                if not circuit.silent:
                    circuit.server.sendall(data)
        circuit.cut()

    def _pass_replies(self, circuit: Circuit) -> None:
        with suppress(OSError):
            while data := circuit.server.recv(1 << 16):
                if circuit.doomed_by:
                    circuit.swallowed += data
                    if not circuit.swallowed.endswith(_READY_FOR_QUERY):
                        continue
                    if (trap := self._trap) and trap[1] in circuit.swallowed:
                        self._trap = None
                        circuit.doomed_by.set()
                        break
                    data, circuit.swallowed, circuit.doomed_by = circuit.swallowed, bytearray(), None
                if not circuit.silent:
                    circuit.client.sendall(data)
        circuit.cut()
