"""JSON-RPC messages as bytes, and the tokens in which a client keeps for us what another replica will need."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any, TypeVar

from litestar import MediaType, Response
from mcp import types
from mcp.types.methods import serialize_server_result
from pydantic import BaseModel

from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import as_agent_error, headers_for

T = TypeVar("T", bound="Token")

_REQUEST_ID = "agentkit.mcp.request_id"
# JSON allows these in a string, but readers built on str.splitlines end a line at them.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class RpcError(Exception):
    """A fault of the protocol. What a calling model could put right is a tool's error instead."""

    def __init__(self, code: int, message: str, status: int = 400, data: Any = None) -> None:
        self.error = types.ErrorData(code=code, message=message, data=data)
        self.status = status


class Token(BaseModel):
    """It is not signed, since it names only invocations, and those are looked up as the caller's own."""

    def packed(self) -> str:
        return urlsafe_b64encode(self.model_dump_json(exclude_defaults=True).encode()).decode().rstrip("=")

    @classmethod
    def unpack(cls: type[T], text: object, name: str) -> T:
        try:
            return cls.model_validate_json(urlsafe_b64decode(f"{text}=="))
        except ValueError:
            raise RpcError(types.INVALID_PARAMS, f"The {name} is none that this server has given out.") from None


def encoded(message: dict[str, Any]) -> bytes:
    """One line. A lone surrogate becomes a question mark, because the official client cannot parse one."""
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).translate(_LINE_ENDS).encode(errors="replace")


def dumped(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(by_alias=True, exclude_none=True)


def result_for(version: str, method: str, result: types.Result) -> dict[str, Any]:
    """With only the fields that this revision has."""
    return serialize_server_result(method, version, dumped(result))


def well_formed(text: str) -> str:
    return text.encode(errors="replace").decode()


def remember_id(request: AnyRequest, id: types.RequestId) -> None:
    """For `handle_error`."""
    request.state[_REQUEST_ID] = id


def handle_error(request: AnyRequest, cause: Exception) -> Response[bytes]:
    """The server's own refusals keep their status, and have their code in `data`."""
    headers = {}
    if not isinstance(cause, RpcError):
        ours = as_agent_error(cause)
        code = types.INTERNAL_ERROR if ours.status >= 500 else types.INVALID_REQUEST
        code = types.PARSE_ERROR if ours.code == "INVALID_JSON" else code
        cause, headers = (
            RpcError(code, ours.message, ours.status, {"code": ours.code}),
            headers_for(ours.code, ours.status),
        )
    elif cause.status == 405:
        headers = {"Allow": "POST"}
    body = encoded({"id": request.state.get(_REQUEST_ID), "error": dumped(cause.error)})
    return Response(body, status_code=cause.status, media_type=MediaType.JSON, headers=headers)
