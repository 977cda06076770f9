"""The ways in which a call to Postgres can fail, by what the caller should do next."""

import re

import psycopg


class StoreError(Exception):
    """Carries Postgres's primary message and no data. DETAIL and CONTEXT quote rows and payloads, so they stay out."""


class Unavailable(StoreError):
    """The database cannot be used right now. The call may or may not have committed."""


class DiskFault(Unavailable):
    """Postgres cannot write, as when its disk is full. A call that has nothing to store still succeeds."""


class Contended(StoreError):
    """A lock was not to be had, and nothing was written. Try again."""


class Failed(StoreError):
    """Nothing was written, and waiting is not known to help. After a few tries, only the item at fault fails."""


class Strained(Failed):
    """The call ran into a limit of time or memory. Either it is large, or the database is busy."""


class Rejected(Failed):
    """Postgres will not store this data. Trying again cannot help."""


# By SQLSTATE, or by its class. Only an error that is listed, and is no kind of Failed, passes by itself.
_KINDS: dict[str, type[StoreError]] = {
    "08": Unavailable,  # connection failure
    "25006": Unavailable,  # read-only
    "53": Unavailable,  # out of connections
    "57": Unavailable,  # starting or shutting down
    "53100": DiskFault,  # disk full
    "58": DiskFault,  # I/O error
    "40": Contended,  # deadlock
    "55P03": Contended,  # lock timeout
    "53200": Strained,  # out of memory
    "53400": Strained,  # temp_file_limit
    "57014": Strained,  # statement_timeout, or a cancel by an administrator
    "22": Rejected,  # data exception
    "23": Rejected,  # constraint violation
    "54": Rejected,  # program limit exceeded
}


def classify(error: psycopg.Error) -> StoreError:
    state = error.sqlstate or ""
    is_lost = not state or error.diag.severity_nonlocalized in ("FATAL", "PANIC")
    kind = Unavailable if is_lost else _KINDS.get(state) or _KINDS.get(state[:2], Failed)
    message = error.diag.message_primary or str(error).partition("\n")[0]
    if state.startswith("22"):  # a data exception may quote the value at fault
        message = re.sub(r'".*"', '"..."', message, flags=re.DOTALL)
    return kind(message)
