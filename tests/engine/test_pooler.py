"""Behind PgBouncer in transaction mode, LISTEN succeeds and nothing ever arrives."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.support.calls import API, QUICK_TAKEOVER, call, events, script, submit, wait_for
from tests.support.pooler import pooler


@pytest.fixture
def pooled_url(database_url):
    with pooler(database_url) as url:
        yield url


@pytest.mark.slow
def test_everything_works_by_polling_with_one_warning_that_names_the_cure(pooled_url, serve, db, tmp_path, wait_until):
    replicas = serve.several(2, url=pooled_url, args=["--migrate"], **QUICK_TAKEOVER)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: call(replicas[n % 2], script(("count", 2)), session_id="s"), range(16)))
    assert {reply.json()["attempt"] for reply in replies} == {1}
    turns = db.execute("select started_at, finished_at from _standings order by key").fetchall()
    assert all(before["finished_at"] <= after["started_at"] for before, after in pairwise(turns))

    notes = tmp_path / "notes"
    cancelled = submit(replicas[0], script(("note", notes), ("hang", notes)), session_id="s")
    wait_until(notes.exists)
    replicas[1].http.post(f"{API}/{cancelled}/cancel")
    wait_until(lambda: "cancelled 1" in notes.read_text())
    assert call(replicas[1], session_id="s").status_code == 200

    recovered = submit(replicas[0], script(("hang", None), again=[("count", 2)]))
    replicas[0].kill()
    assert [event.type for event in events(replicas[1], recovered)][-3:] == ["count", "count", "run.completed"]
    assert wait_for(replicas[1], recovered)["attempt"] == 2

    wait_until(lambda: "direct host" in replicas[1].log())
    assert replicas[1].log().count("direct host") == 1
    assert "not ready" not in replicas[1].log()


def test_no_default_of_the_role_reaches_a_write(postgres, pooled_url, serve, db):
    for setting in ("default_transaction_isolation = 'repeatable read'", "synchronous_commit = off"):
        postgres.execute(f"alter database {{}} set {setting}", db.info.dbname)
    # A deferred trigger sees the settings that the commit will.
    db.execute("""
        create table seen (setting text);
        create function note() returns trigger language plpgsql as $$ begin
            insert into agentkit.seen
            values (current_setting('transaction_isolation') || ', ' || current_setting('synchronous_commit'));
            return null;
        end $$;
        create constraint trigger note after insert or update or delete on _queue initially deferred
        for each row execute function note()
    """)
    replicas = serve.several(2, url=pooled_url)

    def turn(n):
        return call(replicas[n % 2], script(("count", 1)), session_id=f"s{n % 3}").status_code

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(turn, range(48))) == {200}
    assert db.execute("select distinct setting from seen").fetchall() == [{"setting": "read committed, on"}]
