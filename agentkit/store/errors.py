"""The three ways a call to Postgres can fail, by what the caller should do next."""

import re

import psycopg


class StoreError(Exception):
    """Carries Postgres's primary message and no data. DETAIL and CONTEXT quote rows and payloads, so they stay out."""


class Unavailable(StoreError):
    """The database cannot be used right now. The call may or may not have committed."""


class Contended(StoreError):
    """A lock was not to be had, and nothing was written. Try again."""


class Rejected(StoreError):
    """Postgres will not store this data, and nothing was written. Trying again cannot help."""


# By SQLSTATE, or by its class. Any other is Unavailable, a full disk and a read-only standby included.
_KINDS: dict[str, type[StoreError]] = {
    "55P03": Contended,  # lock timeout
    "40": Contended,  # deadlock
    "22": Rejected,  # data exception
    "23": Rejected,  # constraint violation
    "54": Rejected,  # program limit exceeded
}


def classify(error: psycopg.Error) -> StoreError:
    state = error.sqlstate or ""
    kind = _KINDS.get(state) or _KINDS.get(state[:2], Unavailable)
    message = error.diag.message_primary or str(error).partition("\n")[0]
    if state.startswith("22"):  # a data exception may quote the value at fault
        message = re.sub(r'".*"', '"..."', message, flags=re.DOTALL)
    return kind(message)
