"""Turns what a handler returned or raised into what is stored."""

import logging
import traceback
from contextlib import suppress
from typing import Any

from agentkit.errors import AgentError, is_for_client
from agentkit.retry import Retry
from agentkit.settings import Settings
from agentkit.store import values
from agentkit.store.records import Claim, Outcome, Suspension
from agentkit.telemetry.logs import logging_for, redact

log = logging.getLogger("agentkit")

_MAX_TEXT = 64 * 1024


def of_output(output: Any, settings: Settings) -> Outcome:
    try:
        return Outcome("completed", 200, values.encode(output, "The handler's result", settings.max_payload_bytes))
    except values.InvalidValue as error:
        log.error("%s", error)
        return failure("INVALID_OUTPUT", str(error), 500)


def of_retried(error: BaseException, retry: Retry | None, claim: Claim) -> Suspension | None:
    """None if the failure is final."""
    try:
        seconds = retry._seconds_after(error, claim.failures + 1) if retry else None
    except Exception:
        log.exception("Retry's `on` raised, so the failure is final.")
        return None
    if seconds is None:
        return None
    log.warning("The handler raised %s, and will be tried again in %.1f s.", type(error).__name__, seconds)
    return Suspension(retry_after=seconds, traceback=_trace_of(error))


def of_exception(error: BaseException, settings: Settings) -> Outcome:
    trace = _trace_of(error)
    if is_for_client(error):
        # A subclass may have skipped the constructor's checks. Raising here would leave the attempt running for ever.
        with suppress(Exception):
            checked = AgentError(error.code, error.message, error.status)
            return failure(checked.code, checked.message, checked.status, trace)
    log.error("The handler raised %s.", type(error).__name__, exc_info=error)
    if not settings.dev:
        return failure(
            "HANDLER_ERROR", "The handler raised an exception. The server's log has the details.", 500, trace
        )
    summary = "\n".join(dict.fromkeys(_causes(traceback.TracebackException.from_exception(error))))
    return failure("HANDLER_ERROR", summary, 500, trace, type=type(error).__name__, traceback=trace)


def of_refusal(message: str) -> Outcome:
    """For an attempt whose event or result Postgres would not store."""
    return failure("INVALID_OUTPUT", message, 500)


def log_refusal(claim: Claim, message: str) -> None:
    with logging_for(claim):
        log.error("%s", message)


def of_lost_credential() -> Outcome:
    """For a request that Postgres committed only after this worker had given it up for lost."""
    message = "The server no longer has the user's access token. Send the request again with a new id."
    return failure("MCP_USER_AUTH_RECOVERY_UNSUPPORTED", message, 500)


def failure(code: str, message: str, status: int, trace: str | None = None, **details: str) -> Outcome:
    error = {"code": _presentable(code), "message": _presentable(message), **details}
    return Outcome("failed", status, values.encode(error, "The error"), trace)


def _causes(raised: traceback.TracebackException) -> list[str]:
    """What went wrong, which neither a group's own text nor a bare `assert` says."""
    if members := getattr(raised, "exceptions", None):  # Python 3.10 has no groups
        return [cause for member in members for cause in _causes(member)]
    text = "".join(raised.format_exception_only()).strip()
    line = raised.stack[-1].line if raised.stack else None
    return [f"{text}: {line}" if text == "AssertionError" and line else text]


def _trace_of(error: BaseException) -> str:
    return values.storable_text(_presentable("".join(traceback.format_exception(error))))


def _presentable(text: str) -> str:
    text = redact(text)  # first, or the cut could leave half of a token
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"
