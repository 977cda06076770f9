"""What a hand-written agent said and asked under the release is listed, loads, and is answered once."""

import pytest

from tests.support.calls import call, submit
from tests.support.postgres import connect
from tests.upgrade.versions import caller, wait_for, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def answer(user, session_id, id):
    return call(user, {"resume": {"interrupt_id": id, "value": "yes"}}, session_id=session_id).status_code


def test_its_sessions_and_questions_are_taken_over(deploy, old, new):
    site = deploy(app="asking:app")
    site.copy("asking.py", "probes.py")
    site.command(old, "migrate")
    server = site.serve(old)
    user = caller(server)
    for session_id, input in [("open", "ask a"), ("answered", "ask a"), ("again", "ask a"), ("plain", "hello")]:
        call(user, input, session_id=session_id).raise_for_status()
    assert answer(user, "answered", "a") == answer(user, "again", "a") == 200
    call(user, "ask a", session_id="again").raise_for_status()
    server.kill()
    with connect(site.url) as db:  # so that the sessions are found only after several batches
        db.execute(
            "select count(submit(gen_random_uuid(), '\"hi\"', run.n::text)) from generate_series(1, 600) run (n)"
        )

    site.command(new, "migrate")
    user = caller(site.serve(new, conversations=True))

    def listed():
        sessions = user.http.get("/api/sessions", params={"limit": 1000}).json()["sessions"]
        return len(sessions) == 604 and [(each["session_id"], each["interrupts"]) for each in sessions[600:]]

    assert wait_until(listed) == [("again", 1), ("answered", 0), ("plain", 0), ("open", 1)]
    loaded = user.http.get("/api/sessions/again").json()
    assert [each["content"] for each in loaded["messages"]] == ["ask a", "Got ask a", "Got yes", "ask a", "Got ask a"]
    assert [(each["id"], each["value"]) for each in loaded["interrupts"]] == [("a", {"question": "Sure?\ufffd"})]
    statuses = {id: [answer(user, id, "a") for _ in range(2)] for id in ("open", "again", "answered")}
    assert statuses == {"open": [200, 409], "again": [200, 409], "answered": [409, 409]}


def test_a_question_that_an_old_server_asks_beside_a_new_one_is_answered_once(deploy, old, new):
    site = deploy(app="asking:app")
    site.copy("asking.py", "probes.py")
    site.command(old, "migrate")
    user = caller(site.serve(old))
    call(user, "ask a", session_id="s").raise_for_status()
    assert answer(user, "s", "a") == 200
    straddling = submit(user, "ask slowly", session_id="s")
    wait_for(user, straddling, "active")

    site.command(new, "migrate")
    user = caller(site.serve(new, conversations=True))
    site.open("slowly")
    wait_for(user, straddling)
    assert [each["id"] for each in user.http.get("/api/interrupts").json()["interrupts"]] == ["slowly"]
    assert [answer(user, "s", id) for id in ("slowly", "slowly", "a")] == [200, 409, 409]
