"""Ids as OpenAI's clients see them. Each holds an invocation's id, so none has to be stored."""

import re
from uuid import UUID, uuid4, uuid5

_IDEMPOTENCY_KEYS = UUID("b1b0f0a2-6f0e-4c39-9d5c-4a6f3f1e7c58")


def new_invocation_id(idempotency_key: str | None) -> UUID:
    return uuid5(_IDEMPOTENCY_KEYS, idempotency_key) if idempotency_key else uuid4()


def response_id(invocation_id: UUID) -> str:
    return f"resp_{invocation_id.hex}"


def invocation_id_in(response_id: str) -> UUID | None:
    try:
        return UUID(response_id.strip().removeprefix("resp_"))
    except ValueError:
        return None


def conversation_id(id: UUID) -> str:
    return f"conv_{id.hex}"


def invocation_of_item(item_id: object) -> UUID | None:
    """The invocation in whose response an output item is."""
    match = re.match(r"(?:msg|fc|fco|rs|mcp|mcpr)_([0-9a-f]{32})_", item_id) if isinstance(item_id, str) else None
    return UUID(match[1]) if match else None


def approval_id(invocation_id: UUID, interrupt_id: str) -> str:
    return f"mcpr_{invocation_id.hex}_{interrupt_id}"


def split_approval_id(text: str) -> tuple[UUID, str] | None:
    """The invocation that asked, and its interrupt's id."""
    match = re.fullmatch(r"mcpr_([0-9a-f]{32})_(.*)", text, re.DOTALL)
    return (UUID(match[1]), match[2]) if match else None
