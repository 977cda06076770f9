"""What the run does to its throwaway database directly."""

import re
import time
from datetime import datetime

import psycopg
from psycopg.sql import DEFAULT, SQL, Identifier

from tests.support.postgres import ROLE, Postgres, connect

from .records import CHAT, ChatItem, Stored, StoredAttempt, StoredEvent, StoredStep, StoredWrite

FENCED_FUNCTIONS = ("append_events", "save_steps", "finish_attempts", "store_writes")
FENCE = re.compile(r"\b(\w+\.)?\w*attempt = (\w+\.)?\w*attempt\b")
"""A comparison of one attempt's number with another's."""
TRANSCRIPTS = "agentkit_memory.transcripts"
IS_CHAT = f"starts_with(session_id, '{CHAT}')"
IMMUNE = "-c statement_timeout=0 -c default_transaction_read_only=off"


def set_hostile_defaults(postgres: Postgres) -> None:
    """A server that accepts these reads stale rows after a lock, and acknowledges commits that a crash undoes."""
    postgres.execute("alter role {} set default_transaction_isolation = 'repeatable read'", ROLE)
    postgres.execute("alter role {} set synchronous_commit = off", ROLE)
    set_for_all(postgres, "wal_writer_delay", "10s")  # so that such a commit stays in memory for longer


def set_for_all(postgres: Postgres, setting: str, value: str | None) -> None:
    """None resets it. Unlike a role's default, this reaches open connections too, and those that a pooler keeps."""
    with psycopg.connect(postgres.url(), autocommit=True, options=IMMUNE) as db:
        db.execute(SQL("alter system set {} to {}").format(Identifier(setting), DEFAULT if value is None else value))
        db.execute("select pg_reload_conf()")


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


def send_signal(url: str, id: str, name: str, value: str) -> None:
    """The role's default would acknowledge a commit that a crash undoes."""
    with psycopg.connect(url, autocommit=True, options="-c synchronous_commit=on", connect_timeout=5) as db:
        db.execute("select agentkit.signal(%s, %s, to_jsonb(%s::text))", [id, name, value])


def await_ticks(url: str, schedules: int, after: datetime, deadline: float) -> None:
    """Waits until that many schedules have ticked. The checker reports those that have not by the deadline."""
    query = "select distinct metadata ->> 'schedule' from invocations where metadata ? 'schedule' and run_at > %s"
    with connect(url) as db:
        while time.monotonic() < deadline and db.execute(query, [after]).rowcount < schedules:
            time.sleep(0.25)


def stop_schedules(url: str) -> None:
    """So that every invocation can end. Nothing public stops a schedule in code while its replicas run."""
    with connect(url) as db, db.transaction():
        db.execute("set transaction isolation level read committed")
        db.execute("lock table _schedules in exclusive mode")  # row by row, it could deadlock with a worker
        db.execute("update _schedules set next_at = now() + interval '1 year'")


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
                "select id::text, session_id, status, attempt, input, output, error, started_at, finished_at, "
                "parent_id::text, waiting_for, owner, agent, run_at, metadata from invocations"
            )
        ]
        by_id = {invocation.id: invocation for invocation in invocations}
        for row in db.execute("select invocation_id::text, id, attempt, type, data, created_at from events order by 2"):
            by_id[row.pop("invocation_id")].events.append(StoredEvent(**row))
        for row in db.execute(
            "select invocation_id::text, attempt, outcome, started_at, finished_at, worker from attempts order by 2"
        ):
            by_id[row.pop("invocation_id")].attempts.append(StoredAttempt(**row))
        for row in db.execute("select invocation_id::text, name, attempt, result, created_at from steps order by 2"):
            by_id[row.pop("invocation_id")].steps.append(StoredStep(**row))
        for row in db.execute("select invocation_id::text, value from signals order by created_at"):
            by_id[row["invocation_id"]].signals.append(row["value"])
    return invocations


def read_transcripts(url: str) -> list[StoredWrite]:
    return _read_writes(
        url, f"select session_id, created_at, item from {TRANSCRIPTS} where not {IS_CHAT} order by position"
    )


def read_chats(url: str) -> list[ChatItem]:
    query = f"select session_id, item from {TRANSCRIPTS} where {IS_CHAT} order by position"
    with psycopg.connect(url) as db:
        return [ChatItem(*row) for row in db.execute(query)]


def read_memories(url: str) -> list[StoredWrite]:
    return _read_writes(url, "select actor, created_at, content::json from agentkit_memory.memories order by 2")


def _read_writes(url: str, query: str) -> list[StoredWrite]:
    with psycopg.connect(url) as db:
        return [StoredWrite(place, created_at, **signed) for place, created_at, signed in db.execute(query)]
