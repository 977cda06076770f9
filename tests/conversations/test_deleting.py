"""What is deleted or erased is gone from every table, and cannot come back."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.conversations.dumps import tables_with
from tests.conversations.users import SETTINGS, User
from tests.support.calls import API, HANG, call, get, new_id, script, submit, wait_for
from tests.support.postgres import connect
from tests.support.receiver import SECRET
from tests.support.shared import error_of, python


def storing(word, *lines):
    """A handler that leaves `word` in all that an invocation can store."""
    return python(
        "from agentkit import AgentKitClient",
        "from agentkit.chat import Reply",
        f"await context.emit({{'text': {word!r}}})",
        f"await context.step({word!r}, lambda: {word!r})",
        "if context.session_id:",
        f"    await AgentKitClient(context).sessions.append(context.session_id, [{word!r}])",
        f"    await Reply(context).interrupt({word!r}, {word!r})",
        f"child = await context.spawn({word!r}, {word!r})",
        "await child.result()",
        *lines,
    )


def stubborn(word, path):
    """It writes `word` again and again, whatever happens, and notes each refusal."""
    return storing(
        word,
        "client = AgentKitClient(context)",
        "while True:",
        "    for write in (",
        f"        lambda: context.emit({{'text': {word!r}}}),",
        f"        lambda: client.sessions.append(context.session_id, [{word!r}]),",
        f"        lambda: context.spawn(__import__('uuid').uuid4().hex, {word!r}, detach=bool(context.metadata)),",
        f"        lambda: client.memories.add({word!r}, {word!r}) if context.metadata else asyncio.sleep(0),",
        "    ):",
        "        try:",
        "            await write()",
        f"            note({str(path)!r}, 'wrote')",
        "        except BaseException:",
        f"            note({str(path)!r}, 'refused')",
        f"            if open({str(path)!r}).read().count('refused') > 20: return",
        "    await asyncio.sleep(0)",
    )


def count(path, word):
    return path.read_text().count(word) if path.exists() else 0


@pytest.fixture
def servers(serve, receiver):
    return serve.several(2, **SETTINGS, webhook_urls=receiver.url, webhook_secret=SECRET, drain_timeout=0)


def erase_by_sql(user, url):
    with connect(url) as db:
        assert db.execute("select erase(%s) as count", [user.name]).fetchone()["count"] > 0


def erase_by_client(user, url):
    user.use_memory(url, lambda client: client.erase())


def erase_by_handler(user, url):
    call(user, python("from agentkit import AgentKitClient", "await AgentKitClient(context).erase()"))


@pytest.mark.slow
@pytest.mark.parametrize("erase", [erase_by_sql, erase_by_client, erase_by_handler])
def test_erasure_leaves_no_byte_of_an_owner(servers, receiver, database_url, db, tmp_path, wait_until, erase):
    with User(servers[0], "zebra-owner") as ann, User(servers[1]) as bob:
        for user, word in ((ann, "zebra"), (bob, "yak")):
            hook = f"{receiver.url}/{word}"
            user.say(word, storing(word), metadata={word: word}, webhook=hook)
            call(user, storing(word, f"raise RuntimeError({word!r})"))
            waiting = submit(user, storing(word, f"await context.wait_for({word!r})"), session_id=f"{word}-waits")
            user.http.post(f"{API}/{waiting}/signals", json={"name": "other", "value": word})
            submit(user, word, session_id=f"{word}-waits", webhook=hook)
            submit(user, word, session_id=f"{word}-later", run_at="2100-01-01T00:00:00Z")
            user.http.put(f"/api/schedules/{word}", json={"cron": "0 0 1 1 *", "input": word}).raise_for_status()
            user.use_memory(database_url, lambda client, word=word: client.memories.add(word, word))
        first = wait_for(ann, submit(ann, HANG, agent="capped"), "active")
        second, _ = (submit(ann, HANG, agent="capped") for _ in range(2))
        ann.http.post(f"{API}/{first['id']}/cancel")
        wait_for(ann, second, "active")  # so it is on record that this owner's turn was the last
        submit(ann, stubborn("zebra", tmp_path / "tries"), session_id="zebra-runs", metadata={"detach": "yes"})
        wait_until(lambda: count(tmp_path / "tries", "wrote") > 8 and receiver.posts)
        assert len(tables_with("zebra", database_url)) >= 15

        erase(ann, database_url)
        assert tables_with("zebra", database_url) == []
        wait_until(lambda: count(tmp_path / "tries", "refused") > 20)
        assert tables_with("zebra", database_url) == []
        assert len(tables_with("yak", database_url)) >= 14
        assert call(bob, agent="capped").status_code == 200
        assert ann.say("zebra-waits", "anew")["status"] == "completed"


def test_erase_counts_only_once_its_transaction_commits(ann, shared_url):
    ann.say("s", "hi")
    with connect(shared_url, autocommit=False) as transaction:
        transaction.execute("select erase(%s)", [ann.name])
        transaction.rollback()
        transaction.execute("set transaction isolation level repeatable read")
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="read committed"):
            transaction.execute("select erase(%s)", [ann.name])
    assert ann.contents("s") == ["hi", "You said: hi"]


@pytest.mark.parametrize("stays_listed", [False, True])
def test_a_turn_that_comes_during_an_erasure_runs_after_it(ann, shared_url, wait_until, stays_listed):
    wait_for(ann, submit(ann, HANG, session_id="s"), "active")
    waiting = "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    with ThreadPoolExecutor(1) as pool, connect(shared_url) as db, connect(shared_url, autocommit=False) as erasing:
        erasing.execute("select erase(%s)", [ann.name])
        if stays_listed:  # as when a turn was submitted just before the erasure ended
            erasing.execute("insert into _sessions values (now() - interval '1 s', now(), %s, 's')", [ann.name])
        later = pool.submit(ann.say, "s", "later")
        wait_until(lambda: db.execute(waiting).rowcount)
        erasing.commit()
        assert later.result()["status"] == "completed"
    assert ann.contents("s") == ["later", "You said: later"]


def test_deleting_a_session_cancels_its_work_and_leaves_no_byte_of_it(
    servers, receiver, database_url, tmp_path, wait_until
):
    with User(servers[0]) as ann, User(servers[1], ann.name) as elsewhere, ThreadPoolExecutor(1) as pool:
        ann.say("kept", storing("yak"))
        ann.say("zebra", storing("zebra"), webhook=f"{receiver.url}/zebra")
        submit(ann, stubborn("zebra", tmp_path / "tries"), session_id="zebra")
        queued = submit(ann, "zebra", session_id="zebra", webhook=f"{receiver.url}/zebra")
        submit(ann, "zebra", session_id="zebra", run_at="2100-01-01T00:00:00Z")
        wait_until(lambda: count(tmp_path / "tries", "wrote") > 8)
        waiter = pool.submit(call, ann, "zebra", session_id="zebra", id=queued)

        assert elsewhere.delete("zebra") == 204
        assert tables_with("zebra", database_url) == []
        assert len(receiver.posts_for(queued)) == 1
        waiter.result()
        assert (ann.session_ids()[-1], elsewhere.delete("unknown")) == ("kept", 404)
        assert len(tables_with("yak", database_url)) >= 7


def test_a_submit_to_a_session_that_is_being_erased_holds_up_no_other(ann, bob, shared_url):
    wait_for(ann, submit(ann, HANG, session_id="s"), "active")
    ids = {ann: new_id(), bob: new_id()}
    with connect(shared_url) as db, connect(shared_url, autocommit=False) as erasing:
        erasing.execute("select erase(%s)", [ann.name])
        for user, id in ids.items():
            db.execute("select submit(%s, '\"hi\"', 's', %s)", [id, user.name])
        assert wait_for(bob, ids[bob])["status"] == "completed"
    assert wait_for(ann, ids[ann])["status"] == "completed"


def test_a_large_family_is_deleted_in_batches(ann, shared_url):
    flooding = script(("flood", 3000))
    id = call(ann, python(f"for n in range(8): await (await context.spawn(str(n), {flooding!r})).result()")).json()[
        "id"
    ]
    with connect(shared_url) as db:
        assert db.execute("select delete_invocation(%s, %s, true) as v", [id, ann.name]).fetchone()["v"] == "more"
        assert ann.http.delete(f"{API}/{id}").status_code == 204
        assert db.execute("select from invocations where owner = %s", [ann.name]).rowcount == 0


@pytest.mark.slow
def test_deleting_loses_no_on_finish(serve, tmp_path):
    (tmp_path / "billing.py").write_text(
        "from tests.conversations.app import agent, app\n"
        "@app.on_finish\n"
        "async def bill(invocation, context):\n"
        "    await agent.gate('open')\n"
        "    agent.note('bills', invocation.status)\n"
    )
    with User(serve(**{**SETTINGS, "app": "billing:app"}, cwd=tmp_path)) as ann:
        submit(ann, HANG, session_id="s")
        assert "on_finish" in error_of(ann.http.delete("/api/sessions/s"), 409, "NOT_FINISHED")
        (tmp_path / "open").touch()
        assert ann.delete("s") == 204
    assert (tmp_path / "bills").read_text() == "cancelled\n"


def test_a_parent_hears_that_its_childs_session_was_deleted(ann):
    parent = submit(ann, python(f"await (await context.spawn('c', {HANG!r}, session_id='s')).result()"))
    with ann.follow("s") as stream:
        next(stream)
    assert ann.delete("s") == 204
    assert wait_for(ann, parent)["error"]["code"] == "CANCELLED"


def test_a_long_session_is_deleted_whole(ann, shared_url):
    with connect(shared_url) as db:
        db.execute("select submit(gen_random_uuid(), '1', 's', %s) from generate_series(1, 700)", [ann.name])
        assert ann.delete("s") == 204
        assert db.execute("select from invocations where owner = %s", [ann.name]).rowcount == 0
    assert ann.say("s", "anew")["status"] == "completed"


def test_only_a_finished_invocation_is_deleted_and_only_by_its_owner(ann, bob, shared_url):
    word = new_id()
    id = call(ann, storing(word), metadata={"k": word}).json()["id"]
    detaching = call(ann, python(f"return (await context.spawn('c', {HANG!r}, detach=True)).id")).json()
    running = submit(ann, script(("hang", None)), session_id="s")
    assert "Cancel it first" in error_of(ann.http.delete(f"{API}/{running}"), 409, "NOT_FINISHED")
    assert [user.http.delete(f"{API}/{id}").status_code for user in (bob, ann, ann)] == [404, 204, 404]
    assert tables_with(word, shared_url) == []

    ann.http.post(f"{API}/{running}/cancel")
    assert [ann.http.delete(f"{API}/{each}").status_code for each in (running, detaching["id"])] == [204, 204]
    assert ann.session_ids() == []
    assert get(ann, detaching["output"])["finished_at"] is None
    ann.http.post(f"{API}/{detaching['output']}/cancel")


@pytest.mark.slow
def test_sessions_expire_once_they_have_gone_unused(serve, database_url, db, wait_until):
    with User(serve(**SETTINGS)) as ann:
        for session_id in ("old", "written", "finished", "recent"):
            ann.say(session_id, storing(f"in-{session_id}"))
        ann.use_memory(database_url, lambda client: client.sessions.append("only-memory", ["in-only-memory"]))
        wait_for(ann, submit(ann, HANG, session_id="running"), "active")
        ann.say("planned", "hi")
        submit(ann, session_id="planned", run_at="2100-01-01T00:00:00Z")
        never = submit(ann, "in-never", session_id="never", run_at="2100-01-01T00:00:00Z")
        ann.http.post(f"{API}/{never}/cancel")
        for statement in (
            "update _sessions set used_at = used_at - interval '31 days' where session_id <> 'recent'",
            "update agentkit_memory._sessions set used_at = used_at - interval '31 days' where session_id <> 'written'",
            "update agentkit_memory._items set created_at = created_at - interval '31 days'",
            "update _results r set finished_at = finished_at - interval '31 days' from _invocations i "
            "where i.key = r.key and session_id is distinct from 'finished'",
        ):
            db.execute(statement)

        serve(**SETTINGS, session_retention_days=30)
        wait_until(lambda: not {"old", "only-memory"} & set(ann.session_ids()))
        assert set(ann.session_ids()) == {"written", "finished", "recent", "running", "planned"}
        wait_until(lambda: not tables_with("in-never", database_url))
        assert tables_with("in-old", database_url) == tables_with("in-only-memory", database_url) == []
