"""What an operator sees and does that nobody else can."""

import json

import pytest
from psycopg import errors

from tests.support.calls import API, get, new_id, script, submit, wait_for
from tests.support.postgres import connect
from tests.support.shared import error_of
from tests.support.waiting import wait_until
from tests.waiting.scripts import code, outcomes, output, signal, start, suspended

OPERATOR = {"Authorization": "Bearer 0perator"}
APPROVAL = "await context.wait_for('approval', 3600, sender='operator')"


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(operator_token="0perator")


@pytest.fixture
def db(shared_url):
    with connect(shared_url) as connection:
        yield connection


def acting_for(owner):
    return {**OPERATOR, "X-AgentKit-Owner": owner}


def post(server, headers, **fields):
    return server.http.post(API, json={"id": new_id(), **fields}, headers=headers).json()


def approve(server, id, /, value="yes", **fields):
    body = {"name": "approval", "value": value, **fields}
    return server.http.post(f"{API}/{id}/signals", json=body, headers=OPERATOR)


def test_the_handler_and_the_view_say_who_called_and_for_whom(server, db):
    who = code("return [context.owner, context.by_operator]")
    calls = [post(server, headers, input=who) for headers in ({}, OPERATOR, acting_for("bob"))]
    assert [call["output"] for call in calls] == [["", False], ["", True], ["bob", True]]
    query = "select owner, by_operator from invocations where id = %s"
    assert [list(db.execute(query, [call["id"]]).fetchone().values()) for call in calls] == [
        call["output"] for call in calls
    ]
    assert server.http.get(f"{API}/{calls[2]['id']}", headers=OPERATOR).status_code == 404


def test_a_child_is_no_operators(server):
    spawning = f"return await (await context.spawn('child', {code('return [context.by_operator]')!r})).result()"
    assert post(server, OPERATOR, input=code(spawning))["output"] == [False]


@pytest.mark.parametrize("first", [{}, OPERATOR], ids=["anyone", "operator"])
@pytest.mark.parametrize("second", [{}, OPERATOR], ids=["anyone", "operator"])
def test_a_retry_is_an_operators_only_if_its_input_was_too(server, first, second):
    failed = post(server, first, input=code("raise AgentError('WHO', str(context.by_operator))"))
    assert post(server, second, retry_of=failed["id"])["detail"] == str(bool(first and second))


def test_only_operators_see_tracebacks(server):
    failed = post(server, OPERATOR, input=script(("fail", "the secret")))
    url = f"{API}/{failed['id']}"
    [attempt] = server.http.get(url, params={"include": "attempts"}, headers=OPERATOR).json()["attempts"]
    assert attempt["traceback"].endswith("RuntimeError: the secret\n")

    assert get(server, failed["id"], include="attempts")["attempts"][0].keys() == attempt.keys() - {"traceback"}
    assert server.http.get(url, params={"include": "attempts,tracebacks"}).status_code == 422
    assert "secret" not in json.dumps(failed) + server.http.get(f"{url}/events").text


def listed(server, **params):
    found, cursor = [], {}
    while True:
        page = server.http.get(API, params={"all_owners": True, **params, **cursor}, headers=OPERATOR).json()
        found += [(each["owner"], each["id"]) for each in page["invocations"]]
        if not page["next_cursor"]:
            return found
        cursor = {"cursor": page["next_cursor"]}


@pytest.mark.parametrize("owners", [2, 8, 9])
def test_an_operator_lists_across_owners_in_pages(server, owners):
    session, made = new_id(), []
    for owner in ["", *(f"o{'o' * n}" for n in range(owners - 1))] * 2:
        made.insert(0, (owner, post(server, acting_for(owner), session_id=session, metadata={"s": session})["id"]))
        post(server, acting_for(owner), session_id=f"{session}2")
    assert listed(server, session_id=session, limit=3) == listed(server, metadata=f"s:{session}", limit=3) == made
    assert [each for each in listed(server, limit=7) if each in made] == made


def test_a_session_id_of_many_owners_is_found_behind_much_else(server, db):
    session = new_id()
    made = [(f"o{n}", post(server, acting_for(f"o{n}"), session_id=session)["id"]) for n in range(9)]
    db.execute("select submit(gen_random_uuid(), '1', run_at => now() + '1 day') from generate_series(1, 300)")
    assert listed(server, session_id=session) == made[::-1]


def test_nobody_else_lists_across_owners(server):
    assert "operator" in error_of(server.http.get(API, params={"all_owners": "true"}), 403, "FORBIDDEN")
    post(server, {})
    assert "owner" not in server.http.get(API, params={"all_owners": "false"}).json()["invocations"][0]


def test_a_suspended_wait_refuses_anybody_elses_signal(server, db):
    id = start(server, f"return {APPROVAL}")
    [wait] = suspended(server, id)["waiting_for"]
    assert (wait["name"], wait["sender"]) == ("approval", "operator")

    assert "operator" in error_of(signal(server, id, "approval", "forged"), 403, "FORBIDDEN")
    for rest in ("", ", by_operator => null"):
        with pytest.raises(errors.InsufficientPrivilege, match="by_operator"):
            db.execute(f"select signal(%s, 'approval', '\"forged\"'{rest})", [id])
    assert signal(server, id, "other").status_code == 202
    db.execute("select signal(%s, 'approval', '\"yes\"', by_operator => true)", [id])

    assert output(server, id) == "yes"
    assert outcomes(server, id) == ["suspended", "completed"]
    rows = db.execute("select name, by_operator from signals where invocation_id = %s order by name", [id])
    assert [tuple(row.values()) for row in rows] == [("approval", True), ("other", False)]


def test_a_wait_that_lasts_in_memory_refuses_it_too(server):
    id = start(server, "return await context.step('ask', context.wait_for, 'approval', sender='operator')")
    wait_until(lambda: get(server, id)["waiting_for"])
    assert signal(server, id, "approval", "forged").status_code == 403
    assert approve(server, id).status_code == 202
    assert (output(server, id), outcomes(server, id)) == ("yes", ["completed"])


def test_a_signal_sent_ahead_ends_no_such_wait_in_any_attempt_and_is_kept_for_another(server, tmp_path):
    others = "await context.wait_for('approval'), await context.wait_for('end')"
    id = start(server, f"await gate('{tmp_path}/go'); return [{APPROVAL}, {others}]")
    assert signal(server, id, "approval", "forged").status_code == 202
    (tmp_path / "go").touch()
    suspended(server, id)
    approve(server, id)
    suspended(server, id, attempt=2)
    signal(server, id, "end", 1)
    assert output(server, id) == ["yes", "forged", 1]


def test_a_wait_that_never_leaves_memory_passes_over_it_and_times_out(server, tmp_path):
    id = start(
        server,
        f"""
        await gate('{tmp_path}/go')
        try:
            return await context.wait_for('approval', 0.1, sender='operator')
        except TimeoutError:
            return ['TimeoutError']
        """,
    )
    assert signal(server, id, "approval", "forged").status_code == 202
    (tmp_path / "go").touch()
    assert output(server, id) == ["TimeoutError"]


def test_an_ordinary_wait_of_the_same_name_beside_it_takes_anybodys(server):
    id = start(server, f"return await asyncio.gather({APPROVAL.removeprefix('await ')}, context.wait_for('approval'))")
    suspended(server, id)
    assert signal(server, id, "approval", "mine").status_code == 202
    wait_until(lambda: len(suspended(server, id)["waiting_for"]) == 1)
    approve(server, id)
    assert output(server, id) == ["yes", "mine"]


@pytest.mark.parametrize("forged", ["yes", "no"])
def test_a_signal_id_that_was_used_ahead_cannot_block_an_operators(server, tmp_path, forged):
    id, signal_id = start(server, f"await gate('{tmp_path}/go'); return {APPROVAL}"), new_id()
    assert signal(server, id, "approval", forged, id=signal_id).status_code == 202
    assert [approve(server, id, value, id=signal_id).status_code for value in ("yes", "yes", "no")] == [202, 202, 409]
    assert signal(server, id, "approval", "yes", id=signal_id).status_code == 409
    (tmp_path / "go").touch()
    assert output(server, id) == "yes"


def test_a_flood_of_other_signals_leaves_room_for_an_operators(server, db):
    id = start(server, f"return {APPROVAL}")
    suspended(server, id)
    flood = """
        insert into _letters (key, topic, bytes)
        select key, 'signal:noise', 4 from _invocations, generate_series(1, 10000) where id = %s
    """
    db.execute(flood, [id])
    assert signal(server, id, "noise").json()["error"]["code"] == "TOO_MANY_SIGNALS"
    assert approve(server, id).status_code == 202
    assert output(server, id) == "yes"


def test_one_approval_serves_no_retry(server):
    old = start(server, f"answer = {APPROVAL}\nawait context.wait_for('end')\nreturn answer")
    approve(server, old, "first")
    wait_until(lambda: suspended(server, old)["waiting_for"][0]["name"] == "end")
    server.http.post(f"{API}/{old}/cancel")

    new = submit(server, None, retry_of=old)
    assert suspended(server, new)["waiting_for"][0]["name"] == "approval"
    approve(server, new, "second")
    wait_until(lambda: suspended(server, new)["waiting_for"][0]["name"] == "end")
    signal(server, new, "end")
    assert output(server, new) == "second"


def test_an_unknown_sender_is_the_handlers_mistake(server):
    id = start(server, "await context.wait_for('approval', sender='Operator')")
    assert wait_for(server, id)["status"] == "failed"
    attempts = server.http.get(f"{API}/{id}", params={"include": "attempts"}, headers=OPERATOR).json()["attempts"]
    assert 'sender is "operator"' in attempts[0]["traceback"]
