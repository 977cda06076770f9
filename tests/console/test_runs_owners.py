"""What an operator and an ordinary caller each get from the console's invocations, in a real browser."""

import json
import os
import subprocess
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.console.pages import HTML, copied, press, visit_as
from tests.support.calls import API, new_id
from tests.support.postgres import connect
from tests.waiting.scripts import code

pytestmark = pytest.mark.slow

AWKWARD = "zoë o'neil\\ $(false)"


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve("tests.console.runs_agent:with_owners", console=True)


def start(server, owner, input, **fields):
    headers = {"Authorization": "Bearer supervisor", "X-AgentKit-Owner": quote(owner) or '""'}
    body = json.dumps({"id": new_id(), "input": input, "background": True, **fields})
    return server.http.post(API, content=body, headers={**headers, "Content-Type": "application/json"}).json()["id"]


def test_only_an_operator_sees_a_failed_assert_and_the_steps(page, server):
    id = start(server, "ann", "assert", agent="faulty")
    visit_as(page, server, "ann", f"invocations/{id}")
    expect(page.get_by_text("The traceback is shown to operators")).to_be_visible()
    expect(page.locator(".traceback, .steps details")).to_have_count(0)

    visit_as(page, server, "supervisor", f"invocations/{id}")
    expect(page.locator(".traceback")).to_contain_text("assert total > 0")
    expect(page.locator(".steps b")).to_have_text(["add up"])
    press(page, "Retry")
    expect(page.locator("dl")).to_contain_text(f"OwnerannAgentfaultySessionnoneRetry of{id[:8]}")


def test_an_operator_lists_every_owner_and_tells_their_equal_ids_apart(page, server):
    id, session = new_id(), new_id()
    for owner in ("", "ann"):
        start(server, owner, f"from <{owner}>", id=id, session_id=session)
    visit_as(page, server, "ann", "invocations", session=session)
    expect(page.locator("td.id")).to_have_count(1)
    expect(page.get_by_label("Owner")).to_have_count(0)

    visit_as(page, server, "supervisor", "invocations", session=session)
    expect(page.locator("td.owner")).to_have_text(["ann", '""'])
    page.get_by_role("link", name='""').click()
    expect(page.locator("td.id")).to_have_count(1)
    page.locator("td.id a").click()
    expect(page.locator("pre").first).to_have_text('"from <>"')
    page.go_back()
    page.get_by_label("Open").fill(id)
    page.keyboard.press("Enter")
    page.get_by_role("status").get_by_role("link", name="ann").click()
    expect(page.locator("pre").first).to_have_text('"from <ann>"')


def test_only_an_operator_is_offered_an_operator_s_signal(page, server):
    id = start(server, "ann", code("return await context.wait_for('approval', sender='operator')"))
    visit_as(page, server, "ann", f"invocations/{id}")
    expect(page.get_by_text("You are not an operator")).to_be_visible()
    expect(page.get_by_label("Value")).to_have_count(0)
    visit_as(page, server, "supervisor", f"invocations/{id}", owner="ann")
    page.get_by_label("Value").fill('"granted"')
    press(page, "Send signal")
    expect(page.locator("pre").last).to_have_text('"granted"')


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_the_copied_command_makes_the_same_request_from_a_shell(page, server, shared_url, shell):
    options = {"session_id": HTML, "agent": "scripted", "metadata": {"é": HTML}, "timeout": 90.5, "priority": -2}
    input = {"b": f"{HTML} \\n %s !! \0\n😀\ud800" * 1500, "10": 1.0}
    id = start(server, AWKWARD, input, run_at="2020-01-31T07:00:00.25+01:00", **options)
    assert len(json.dumps(input)) > 150_000
    visit_as(page, server, "supervisor", f"invocations/{id}", owner=AWKWARD)
    expect(page.locator("h1 .badge")).to_have_text("completed")
    command = copied(page, "Copy as curl")
    assert "supervisor" not in command

    # Once the invocation is gone, only the command can bring all of it back.
    stored = "select input::text, timeout, priority, owner, session_id, metadata, agent, run_at from _invocations"
    with connect(shared_url) as db:
        before = db.execute(f"{stored} where id = %s", [id]).fetchone()
        db.execute("select erase(%s)", [AWKWARD])
        env = {"PATH": os.environ["PATH"], "AGENTKIT_OPERATOR_TOKEN": "supervisor"}
        ran = subprocess.run([shell], input=command, env=env, capture_output=True, text=True, timeout=60)
        assert "event: run.completed" in ran.stdout, ran.stderr
        assert db.execute(f"{stored} where id = %s", [id]).fetchone() == before
        start(server, "ann", "another's", id=id)
        assert [row["owner"] for row in db.execute(copied(page, "Copy as SQL"))] == [AWKWARD]
