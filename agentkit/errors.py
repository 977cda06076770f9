"""The exceptions that users raise or meet."""

from typing import Any, TypeGuard


class AgentError(Exception):
    """A failure meant for the client: its code, message and HTTP status are shown as given."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        if not 400 <= status <= 599:
            raise ValueError(f"an AgentError's status must be from 400 to 599, not {status}")
        super().__init__(code, message, status)
        self.code = str(code)
        self.message = str(message)
        self.status = int(status)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class CallError(AgentError):
    """What `Client` and `AsyncClient` raise: a refusal, a final failure, or the end of their retries."""

    invocation_id: str | None = None
    invocation: Any = None  # the `agentkit.client.Invocation`, if it failed or was cancelled


def is_for_client(error: BaseException) -> TypeGuard[AgentError]:
    """A `CallError` that escapes is like any other exception: another agent's 401, or its address, stays unseen."""
    return isinstance(error, AgentError) and not isinstance(error, CallError)


class SetupError(Exception):
    """Something to put right before the server or a command can run. The message names the cure."""


class AttemptEnded(RuntimeError):
    """The attempt has finished, was cancelled or was taken over, so it can write nothing more."""
