from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sql.engine import Engine
from tests.support.postgres import connect
from tests.support.waiting import wait_until


@pytest.fixture
def engine(db):
    return Engine(db)


@pytest.fixture
def rival(database_url):
    """The same schema over a second connection."""
    with connect(database_url) as connection:
        yield Engine(connection)


@pytest.fixture
def race(engine, rival):
    """Runs `first` on `engine` and `second` on `rival`, and returns both replies."""
    # With its usual 100 ms, the waiting call would give up before a busy machine saw it wait.
    for function in engine.column("""
        select oid::regprocedure::text from pg_proc
        where pronamespace = 'agentkit'::regnamespace and 'lock_timeout=100ms' = any(proconfig)
    """):
        engine.db.execute(f"alter function {function} set lock_timeout = '60s'")

    def run(first, second):
        pid = rival.db.info.backend_pid
        with ThreadPoolExecutor(1) as pool:
            with engine.db.transaction():
                reply = first()
                waiter = pool.submit(second)
                wait_until(lambda: waiter.done() or engine.value("select pg_blocking_pids(%s)", pid))
                assert not waiter.done(), f"the second call did not wait: {waiter.result()}"
            return reply, waiter.result()

    return run
