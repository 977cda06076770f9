"""A2A's binding to JSON-RPC: reading a call, and writing its results and errors."""

import json
import re
from typing import Any, TypeVar

import msgspec
from a2a.utils import errors
from a2a.utils.constants import VERSION_HEADER
from a2a.utils.error_handlers import build_error_details
from a2a.utils.proto_utils import parse_lenient, validate_proto_required_fields
from google.protobuf.json_format import MessageToDict, ParseError
from google.protobuf.message import Message

from agentkit.api import parsing
from agentkit.api.binding import invocations_of
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply, as_agent_error, headers_for
from agentkit.chat.adapting import well_encoded
from agentkit.errors import AgentError

VERSION = "1.0"

Params = TypeVar("Params", bound=Message)

_LONGEST_ID = 512
_BY_STATUS: dict[int, type[errors.A2AError]] = {
    400: errors.JSONParseError,
    404: errors.TaskNotFoundError,
    409: errors.InvalidParamsError,
    413: errors.InvalidRequestError,
    415: errors.ContentTypeNotSupportedError,
    422: errors.InvalidParamsError,
}
_OF_THE_CALL = (400, 404, 409, 422)
"""JSON-RPC answers these with 200. Other statuses are kept, since proxies and retries go by them."""


class Call:
    """One request. Its `id` is None until `read` has found it."""

    def __init__(self, request: AnyRequest) -> None:
        self.request = request
        self.id: str | int | None = None
        self.method = ""
        self.params: dict[str, Any] = {}

    async def read(self) -> None:
        invocations = invocations_of(self.request)
        try:
            body = await parsing.read_json(self.request, invocations.settings.max_payload_bytes, invocations.body_hold)
        except AgentError as error:
            raise errors.InvalidRequestError(error.message) if error.status == 422 else error from None
        id, method, params = body.get("id"), body.get("method"), body.get("params")
        if not (type(id) is int or (type(id) is str and len(id) <= _LONGEST_ID)):
            raise errors.InvalidRequestError(f"id must be an integer, or text of at most {_LONGEST_ID} characters.")
        self.id = id
        if body.get("jsonrpc") != "2.0" or not isinstance(method, str):
            raise errors.InvalidRequestError('A request must have "jsonrpc": "2.0", and a method.')
        self._require_version(method)
        if not isinstance(params, dict | None):
            raise errors.InvalidParamsError("params must be an object.")
        self.method, self.params = method, params or {}

    def parse(self, params: Params) -> Params:
        """Fills `params`. Fields that a later version may add are passed over, as the specification asks."""
        try:
            self.params = json.loads(well_encoded(json.dumps(self.params, ensure_ascii=False)), parse_float=_number)
            validate_proto_required_fields(parse_lenient(self.params, params))
        except errors.InvalidParamsError as error:
            missing = ", ".join(each["field"] for each in (error.data or {})["errors"][:5])
            raise errors.InvalidParamsError(f"params lacks {missing}.") from None
        except (ParseError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise errors.InvalidParamsError(f"params is invalid: {error!s:.300}") from None
        if self.params.get("tenant"):
            raise errors.InvalidParamsError("tenant must be left out. Each agent has the address that its card gives.")
        return params

    def reply(self, result: Message | dict[str, Any]) -> JsonReply:
        return JsonReply(msgspec.Raw(self._result(result)))

    def frame(self, result: Message) -> bytes:
        return f"data: {self._result(result)}\n\n".encode()

    def refusal(self, cause: Exception) -> JsonReply:
        error, status = _as_a2a(cause)
        return JsonReply(msgspec.Raw(self._error(error)), status, headers_for("", status))

    def error_frame(self, cause: Exception) -> bytes:
        return f"data: {self._error(_as_a2a(cause)[0])}\n\n".encode()

    def _require_version(self, method: str) -> None:
        """By the specification, a request that names no version is of 0.3. Only that has slashes in its methods."""
        given = self.request.headers.get(VERSION_HEADER) or self.request.query_params.get(VERSION_HEADER, "")
        if "/" in method or not re.fullmatch(rf"{re.escape(VERSION)}(\.\d+)?", given.strip()):
            raise errors.VersionNotSupportedError(
                f"This server speaks A2A {VERSION} only. Send the header {VERSION_HEADER}: {VERSION}, and that "
                "version's methods, such as SendMessage."
            )

    def _result(self, result: Message | dict[str, Any]) -> str:
        document = result if isinstance(result, dict) else MessageToDict(result)
        return json.dumps({"jsonrpc": "2.0", "id": self.id, "result": document})

    def _error(self, error: errors.A2AError) -> str:
        described: dict[str, Any] = {"code": errors.JSON_RPC_ERROR_CODE_MAP[type(error)], "message": error.message}
        if type(error) in errors.A2A_ERROR_REASONS:
            described["data"] = build_error_details(error)
        return json.dumps({"jsonrpc": "2.0", "id": self.id, "error": described})


def _number(text: str) -> int | float:
    """Clients that are built on protobuf send 3 as 3.0, which a tool that wants an integer may not take."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def _as_a2a(cause: Exception) -> tuple[errors.A2AError, int]:
    """The error, and its HTTP status."""
    if isinstance(cause, errors.A2AError):
        return cause, 200
    error = as_agent_error(cause)
    kind = _BY_STATUS.get(error.status, errors.InternalError)
    return kind(error.message, {"code": error.code}), 200 if error.status in _OF_THE_CALL else error.status
