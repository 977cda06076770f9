"""What the run does to its throwaway database directly."""

import re
import time

from tests.support.postgres import connect

from .records import Stored, StoredAttempt, StoredEvent, StoredStep

FENCED_FUNCTIONS = ("append_events", "save_steps", "finish_attempts")
FENCE = re.compile(r"\b(\w+\.)?\w*attempt = (\w+\.)?\w*attempt\b")
"""A comparison of one attempt's number with another's."""


def remove_fencing(url: str) -> None:
    """Lets any attempt write as if it were the active one."""
    source = "select pg_get_functiondef(%s::regproc) as text"
    with connect(url) as db:
        for function in FENCED_FUNCTIONS:
            [row] = db.execute(source, [function])
            patched, count = FENCE.subn("true", row["text"])
            if count != 1:
                raise LookupError(f"{function}() has {count} matches of FENCE, not one. Update {__file__}.")
            db.execute(patched)


def settle(url: str, deadline: float) -> None:
    """Waits until every invocation has ended. The checker reports those that have not by the deadline."""
    with connect(url) as db:
        while time.monotonic() < deadline and db.execute("select from invocations where finished_at is null").rowcount:
            time.sleep(0.25)


def read_views(url: str) -> list[Stored]:
    with connect(url) as db, db.transaction():
        db.execute("set transaction isolation level repeatable read")
        invocations = [
            Stored(**row)
            for row in db.execute(
                "select id::text, session_id, status, attempt, input, output, error, started_at, finished_at "
                "from invocations"
            )
        ]
        by_id = {invocation.id: invocation for invocation in invocations}
        for row in db.execute("select invocation_id::text, id, attempt, type, data, created_at from events order by 2"):
            by_id[row.pop("invocation_id")].events.append(StoredEvent(**row))
        for row in db.execute(
            "select invocation_id::text, attempt, outcome, started_at, finished_at from attempts order by 2"
        ):
            by_id[row.pop("invocation_id")].attempts.append(StoredAttempt(**row))
        for row in db.execute("select invocation_id::text, name, attempt, result, created_at from steps order by 2"):
            by_id[row.pop("invocation_id")].steps.append(StoredStep(**row))
    return invocations
