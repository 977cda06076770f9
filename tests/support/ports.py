"""Loopback ports that no other test, in this run or another, will take."""

import atexit
import random
import socket

# Below the ephemeral range of Linux and macOS: an outgoing connection cannot take a port while its server is down.
PORTS = range(20000, 32000)


def free_port() -> int:
    """A port that is this process's until it exits. Holding the UDP port of the same number is the reservation."""
    for port in random.SystemRandom().sample(PORTS, 200):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            atexit.register(reservation.close)
            return port
    raise RuntimeError(f"no free port in {PORTS}")
