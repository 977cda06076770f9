"""Where a request comes from, judged by its socket and never by what the caller has written."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

from litestar.types import Receive, Scope

_LITESTAR_TEST_CLIENT = "testclient"


def peer_of(scope: Scope, receive: Receive, forwarded_for: bytes | None) -> str:
    """The address at the other end of the socket, or "" if that cannot be known."""
    client = scope.get("client")
    if client and forwarded_for and client[0].encode("latin-1", "replace") in forwarded_for:
        # Plain uvicorn may have copied the client from that header, which the caller wrote. The scope keeps no
        # trace of the real one, but uvicorn's `receive` is a method of the object that holds the socket.
        transport = getattr(getattr(receive, "__self__", None), "transport", None)
        if transport is None:
            return ""
        client = transport.get_extra_info("peername")
    if client:
        return client[0]
    server = scope.get("server")
    return "::1" if server and server[1] is None else ""  # a Unix socket is as local as loopback


def in_process(scope: Scope, peer: str) -> bool:
    """Whether a test client built this scope: it names its base URL as the server, where a socket has an address."""
    if peer == _LITESTAR_TEST_CLIENT:
        return True
    server = scope.get("server")
    if peer != "127.0.0.1" or not server:
        return False
    address = address_of(server[0])
    return address is None or not (address.is_loopback or address.is_unspecified)


@lru_cache(maxsize=1024)
def address_of(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=1024)
def is_loopback(peer: str) -> bool:
    address = address_of(peer)
    return address is not None and address.is_loopback
