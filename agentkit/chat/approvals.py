"""The answer to a tool's approval, and what a model is told of it."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from agentkit.chat.adapting import REJECTED, bad_answer, well_encoded
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Approver, stale_retry

_LONGEST_REASON = 10_000


class Approval(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    approve: bool
    reason: str | None = Field(None, max_length=_LONGEST_REASON)
    arguments: dict[str, Any] | None = None

    @classmethod
    def read(cls, value: Any) -> "Approval":
        """Raises 422 for a value that is no such answer."""
        if not isinstance(value, bool | dict):
            raise bad_answer('for an approval it must be true or false, or {"approve", "reason", "arguments"}')
        try:
            approval = cls.model_validate(well_encoded(value) if isinstance(value, dict) else {"approve": value})
        except ValidationError as error:
            raise bad_answer(first_problem(error)) from None
        if approval.arguments is not None and not approval.approve:
            raise bad_answer("arguments: a call that is not approved takes none")
        return approval

    @property
    def rejection(self) -> str:
        """The result of a call that was not approved."""
        return f"{REJECTED} The reason given: {self.reason}" if self.reason else REJECTED

    @property
    def note(self) -> str:
        """What goes ahead of an approved call's result. It is empty for a plain yes."""
        reason = f"This call was approved, with the remark: {self.reason}\n" if self.reason else ""
        if self.arguments is None:
            return reason
        arguments = json.dumps(self.arguments, ensure_ascii=False)
        return f"{reason}Whoever approved this call replaced its arguments, so it ran with {arguments}.\n"

    @field_validator("reason")
    @classmethod
    def _blank_is_none(cls, reason: str | None) -> str | None:
        return (reason or "").strip() or None


def require_fitting(value: Any, schema: dict[str, Any], name: str = "arguments") -> None:
    """Raises 422 unless it fits a JSON Schema, such as a tool's."""
    # Only the frameworks' extras install this.
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
    from jsonschema.exceptions import best_match  # type: ignore[import-untyped]

    if error := best_match(Draft202012Validator(schema).iter_errors(value)):
        raise bad_answer(": ".join([name, *map(str, error.absolute_path), error.message])[:300])


def require_latest_try(context: InvocationContext, latest: str | None) -> None:
    """Comes before an approved call that has waited is run again. `latest` is the invocation that last ran it.

    A retry has only the steps of the invocation that it names, so it would repeat those of any later try.
    """
    id, retry_of = (latest or "").partition(":")[2], context._attempt.claim.retry_of
    if id and retry_of and id not in (context.invocation_id, retry_of):
        raise stale_retry(f"its approved call has gone on in the invocation {id}, and only that one can be")


def checked_approver(approver: Approver) -> Approver:
    if approver not in (None, "operator"):
        raise ValueError(f'approver must be "operator" or None, not {approver!r}')
    return approver


def approver_of(question: Any, approver: Approver) -> Approver:
    """Only a question about tool calls is kept from the session's owner."""
    return approver if isinstance(question, dict) and "tool_calls" in question else None


def first_problem(error: ValidationError, *within: str) -> str:
    first = error.errors()[0]
    return ": ".join([*within, *map(str, first["loc"]), first["msg"]])[:300]
