"""Which revision a client speaks, and what it can do.

Up to 2025-11-25 a client says so once, in `initialize`. Its session's id then carries that, so nothing is stored.
Later revisions say it in each request.
"""

import re
import secrets
from dataclasses import dataclass
from typing import Any

from mcp import types
from mcp.shared import inbound
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from agentkit.api.parsing import AnyRequest
from agentkit.protocols.mcp.wire import RpcError

SESSION_HEADER = "Mcp-Session-Id"

_BEFORE_THE_HEADER = "2025-03-26"
_SESSION = re.compile(r"[0-9a-f]{32}(-forms)?")


@dataclass(frozen=True)
class Peer:
    version: str
    has_forms: bool
    """Whether it offers to ask its user, which the protocol calls elicitation."""
    session: str | None = None
    """It tells one client's request ids from another's, and has nothing to do with a conversation."""


def is_modern(version: str) -> bool:
    return version not in HANDSHAKE_PROTOCOL_VERSIONS


def new_session(capabilities: Any) -> str:
    return secrets.token_hex(16) + ("-forms" if _has_forms(capabilities) else "")


def peer_of(request: AnyRequest, body: dict[str, Any]) -> Peer:
    if repeated := inbound.find_duplicated_routing_header(request.headers.items()):
        raise RpcError(types.HEADER_MISMATCH, f"Send the header {repeated} only once.")
    version = request.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, _BEFORE_THE_HEADER)
    match body:
        case {"params": {"_meta": {types.PROTOCOL_VERSION_META_KEY: _}}, "id": _}:
            return _modern_peer(request, body)
        case {"method": "initialize"}:
            return Peer(HANDSHAKE_PROTOCOL_VERSIONS[-1], False)
    if not is_modern(version):
        session = request.headers.get(SESSION_HEADER)
        if session is not None and not _SESSION.fullmatch(session):
            raise RpcError(types.INVALID_REQUEST, f"There is no such {SESSION_HEADER}. Send initialize.", 404)
        return Peer(version, bool(session and session.endswith("-forms")), session)
    if refusal := inbound.unsupported_protocol_version_rejection(version, MODERN_PROTOCOL_VERSIONS):
        raise RpcError(refusal.code, refusal.message, data=refusal.data)
    return _modern_peer(request, body) if "id" in body else Peer(version, False)


def _modern_peer(request: AnyRequest, body: dict[str, Any]) -> Peer:
    if not isinstance(body.get("method"), str):
        raise RpcError(types.INVALID_REQUEST, "In this revision a client sends only requests.")
    found = inbound.classify_inbound_request(body, headers=request.headers)
    if isinstance(found, inbound.InboundLadderRejection):
        raise RpcError(found.code, found.message, data=found.data)
    return Peer(found.protocol_version, _has_forms(found.client_capabilities))


def _has_forms(capabilities: Any) -> bool:
    match capabilities:
        case {"elicitation": dict(modes)}:
            return "form" in modes or "url" not in modes
    return False
