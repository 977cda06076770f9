"""Reads bodies and parameters, and refuses bad ones with a message that names the field or the limit."""

import json
from collections.abc import Collection
from typing import Any, TypeAlias, TypeVar, get_origin
from uuid import UUID

from litestar import Request
from pydantic import BaseModel, ValidationError

from agentkit.errors import AgentError
from agentkit.service.options import invalid as invalid
from agentkit.store import values
from agentkit.store.budgets import SMALL_BYTES, Hold, Stalled

AnyRequest: TypeAlias = Request[Any, Any, Any]
Model = TypeVar("Model", bound=BaseModel)
Choice = TypeVar("Choice", bound=str)

_MAX_PROBLEMS = 5
_MAX_CURSOR = 2**62


async def read_json(request: AnyRequest, max_bytes: int, hold: Hold) -> dict[str, Any]:
    """Parsed JSON can take 25 times the memory of its text, so drop the result before waiting for anything."""
    body = await _read_body(request, max_bytes, hold)
    try:
        document = json.loads(body)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise AgentError("INVALID_JSON", f"The body is not valid JSON: {error}") from None
    except ValueError:
        raise invalid("The body has an integer of more digits than Python reads (4300).") from None
    except RecursionError:
        raise invalid(str(values.too_deep("The body"))) from None
    if not isinstance(document, dict):
        raise invalid("The body must be a JSON object.")
    return document


def validate(model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problems = [
            f"{_place(problem['loc'])}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]
        ]
        raise invalid("; ".join(problems)) from None


def read_query(request: AnyRequest, model: type[Model]) -> Model:
    """A blank parameter counts as left out. Only those that are lists in `model` may be repeated."""
    fields: dict[str, Any] = {}
    for name, value in request.query_params.multi_items():
        if not value:
            continue
        if name in model.model_fields and get_origin(model.model_fields[name].annotation) is list:
            fields.setdefault(name, []).append(value)
        elif fields.setdefault(name, value) != value:
            raise invalid(f"{name[:80]} may be given only once.")
    return validate(model, fields)


def encode_input(value: Any, what: str = "input") -> str:
    try:
        return values.encode(value, what)
    except values.InvalidValue as error:
        raise invalid(str(error)) from None


def read_id(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise AgentError("NOT_FOUND", "There is no such invocation: an id is a UUID.", 404) from None


def read_cursor(text: str | None, name: str) -> int:
    digits = (text or "").strip() or "0"
    if not (digits.isascii() and digits.isdigit() and len(digits) < 100):
        raise invalid(f"{name} must be a whole number, 0 or more.")
    return min(int(digits), _MAX_CURSOR)


def read_choices(request: AnyRequest, name: str, allowed: Collection[Choice]) -> list[Choice]:
    """A parameter that may be repeated, or list its values with commas."""
    given = {part.strip() for value in request.query_params.getall(name, []) for part in value.split(",")} - {""}
    if given - set(allowed):
        raise invalid(f"{name} takes only {', '.join(allowed)}.")
    return [choice for choice in allowed if choice in given]


def _place(location: tuple[int | str, ...]) -> str:
    # pydantic gives no location for a name that is not valid Unicode.
    return ".".join(str(part)[:80] for part in location) or "A field's name"


async def _read_body(request: AnyRequest, max_bytes: int, hold: Hold) -> bytes:
    # Request.body() does the same at several times the cost, and cannot name the limit.
    media_type, announced = b"", 0
    for name, value in request.scope["headers"]:
        if name == b"content-type":
            media_type = value.partition(b";")[0].strip().lower()
        elif name == b"content-length":
            announced = int(value)
    if media_type != b"application/json":
        raise AgentError("UNSUPPORTED_MEDIA_TYPE", "Send the body with Content-Type: application/json.", 415)
    if isinstance(known := request._connection_state.body, bytes):  # authenticate= or a guard has read it
        chunks, size = [known], len(known)
    elif announced > max_bytes:
        chunks, size = [], announced
    else:
        chunks, size = await _receive(request, announced or max_bytes, max_bytes, hold)
    if size > max_bytes:
        raise AgentError("PAYLOAD_TOO_LARGE", f"The body is larger than max_payload_bytes ({max_bytes}).", 413)
    return b"".join(chunks)


async def _receive(request: AnyRequest, expected: int, max_bytes: int, hold: Hold) -> tuple[list[bytes], int]:
    chunks: list[bytes] = []
    size, more = await _receive_piece(request, chunks, 0, max_bytes)
    try:
        while more:
            await hold.take(expected)
            size, more = await hold.unless_stalled(_receive_piece(request, chunks, size, max_bytes))
    except Stalled:
        raise AgentError("REQUEST_TIMEOUT", "The body stopped arriving, while other requests waited.", 408) from None
    return chunks, size


async def _receive_piece(request: AnyRequest, chunks: list[bytes], size: int, max_bytes: int) -> tuple[int, bool]:
    """Returns the size so far, and whether more follows. A stall is judged by the piece, so a trickle counts as one."""
    end = min(size + SMALL_BYTES, max_bytes)
    while size <= end:
        message: Any = await request.receive()
        if message["type"] != "http.request":
            raise AgentError("INVALID_JSON", "The connection closed before the body's end.")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body"):
            return size, False
    return size, size <= max_bytes
