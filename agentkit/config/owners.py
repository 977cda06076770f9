"""What an owner may be, and how one is written in the header with which an operator acts for it."""

from urllib.parse import quote, unquote_to_bytes

MAX_OWNER_BYTES = 512
OWNER_HEADER = "X-AgentKit-Owner"

# Some clients and proxies drop a header that has no value.
_EMPTY_OWNER = '""'


def is_owner(value: object) -> bool:
    try:
        return isinstance(value, str) and "\0" not in value and len(value.encode()) <= MAX_OWNER_BYTES
    except UnicodeEncodeError:
        return False


def owner_to_header(owner: str) -> str:
    if not is_owner(owner):
        raise ValueError(f"an owner is text of at most {MAX_OWNER_BYTES} UTF-8 bytes, without NUL")
    return quote(owner, safe="@") or _EMPTY_OWNER


def owner_from_header(value: bytes) -> str | None:
    """None if it names no owner. UTF-8 that is not percent-encoded is taken as it stands."""
    if value == _EMPTY_OWNER.encode():
        return ""
    owner = unquote_to_bytes(value).decode(errors="surrogateescape")
    return owner if is_owner(owner) else None
