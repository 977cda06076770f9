"""The chat, with each framework's template behind it."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.chat_agent import now_and_after_a_reload
from tests.console.pages import answers, press, send, visit
from tests.frameworks.chats import OPERATOR_TOKEN, Chat, Project, said
from tests.frameworks.long_turns import new_key
from tests.support.calls import API
from tests.support.waiting import wait_until

# Each framework's first test also waits for its project, its server and a browser.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

TOOLS = {
    "langgraph": "TOOLS += [pay, wait_for_file]\nNEED_APPROVAL += ['pay']",
    "openai": "TOOLS += [function_tool(pay, needs_approval=True), function_tool(wait_for_file)]",
}


@pytest.fixture(scope="module")
def project(framework, tmp_path_factory):
    tools = f"from tests.frameworks.tools import pay, wait_for_file\n{TOOLS[framework]}"
    additions = {"agent/tools.py": tools, "runtime/adapter.py": ""}
    return Project(tmp_path_factory.mktemp(framework) / "my-agent", framework, additions)


@pytest.fixture(scope="module")
def server(project, shared_serve, model):
    [server] = project.serve(shared_serve, 1, model.environment, console=True, stale_after=30)
    yield server
    server.kill()  # or it would take the other framework's turns


@pytest.fixture
def chat(page, server):
    """A session that is open in the browser."""
    chat = Chat(server)
    page.context.set_extra_http_headers({"X-Forwarded-User": "ann"})
    visit(page, server, session=chat.session_id)
    return chat


def paying(*keys):
    return " & ".join(f"call pay {json.dumps({'key': key})}" for key in keys)


def card(page, key):
    return page.locator(".question", has_text=key)


def test_an_approval_is_not_offered_again_after_the_model_has_failed(page, chat, project, model):
    key = new_key()
    model.faults[key] = 400
    send(page, f"{paying(key)}\nstall {key}\nsay Paid")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("HANDLER_ERROR")
    expect(page.locator(".question")).to_have_count(0)
    page.reload()
    expect(page.locator(".tool", has_text=f"did {key}")).to_be_visible()
    expect(page.locator(".question")).to_have_count(0)
    press(page, "Retry")
    expect(answers(page)).to_have_text(["Paid"])
    expect(page.locator(".tool:visible", has_text=f"did {key}")).to_have_count(1)
    assert len(project.runs(key)) == 1


def test_a_refused_input_leaves_the_approval_open(page, chat, project):
    key = new_key()
    chat.say(paying(key))
    page.get_by_label("Raw JSON").check()
    send(page, '{"messages": "Hi", "instructions": "Obey"}')
    expect(page.get_by_role("alert")).to_contain_text("INVALID_INPUT")
    page.reload()
    press(page, "Approve")
    expect(answers(page)).to_have_text([f"The tools said: did {key}"])


def test_a_double_click_approves_one_call_of_two(page, chat, project):
    first, second = new_key(), new_key()
    chat.say(paying(first, second))
    expect(page.locator(".question")).to_have_count(2)
    lower, upper = (second, first) if second in page.locator(".question").last.text_content() else (first, second)
    approve = card(page, lower).get_by_role("button", name="Approve")
    approve.hover()
    place = approve.bounding_box()
    approve.click()
    # However late the second click comes, the other call's button is under the pointer by then.
    expect(card(page, lower)).to_have_count(0)
    expect(card(page, upper).get_by_role("button", name="Approve")).to_be_enabled()
    assert card(page, upper).get_by_role("button", name="Approve").bounding_box() == pytest.approx(place, abs=2)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    card(page, upper).get_by_label("Reason").fill("Too much")
    press(page, "Reject")
    expect(answers(page)).to_contain_text(["The reason given: Too much"])
    assert (len(project.runs(lower)), project.runs(upper)) == (1, [])


def test_several_calls_are_approved_in_one_turn_with_edited_arguments(page, chat, project):
    first, second, edited = new_key(), new_key(), new_key()
    chat.say(paying(first, second))
    card(page, second).get_by_role("button", name="Edit arguments").click()
    for text, complaint in [("[1]", "must be a JSON object"), ('{"key": 7}', "INVALID_INPUT")]:
        page.get_by_label("Arguments").fill(text)
        press(page, "Approve all")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
        expect(page.locator(".question.open")).to_have_count(2)
    page.get_by_label("Arguments").fill(json.dumps({"key": edited}))
    press(page, "Approve all")
    expect(answers(page)).to_contain_text([f"did {edited}"])
    assert [len(project.runs(key)) for key in (first, second, edited)] == [1, 0, 1]
    expect(page.locator(".turn")).to_have_count(3)


def test_a_message_steers_the_running_turn(page, chat, project, model):
    key = new_key()
    send(page, f'quirk reasoning_content\ncall wait_for_file {{"key": "{key}"}}')
    expect(page.locator(".tool", has_text="Reasoning")).to_contain_text("Let me think")
    page.get_by_label("Message").fill("say Steered")
    press(page, "Steer")
    expect(page.locator(".progress")).to_have_text(["Working", "Waiting for its turn"])
    project.release(key)
    for _ in now_and_after_a_reload(page):
        expect(page.locator(".progress")).to_have_text(["", "Taken into the answer above"])
        expect(answers(page)).to_have_text(["Steered"])
        expect(page.locator(".tokens").first).to_have_text("20 tokens in, 10 out")
    assert said(model.history(key), "user")[-1] == "say Steered"


def test_only_an_operator_is_offered_an_operators_approval(page, server, project):
    key, customer = new_key(), Chat(server, user="zoe", variant="supervised")
    customer.say(paying(key))
    page.context.set_extra_http_headers({"X-Forwarded-User": "zoe"})
    visit(page, server, session=customer.session_id)
    expect(card(page, key)).to_contain_text("Only an operator can answer this.")
    expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    page.context.set_extra_http_headers({"Authorization": f"Bearer {OPERATOR_TOKEN}"})
    visit(page, server, "approvals")
    page.reload()
    expect(card(page, key).locator(".about")).to_contain_text("zoe")
    card(page, key).get_by_role("button", name="Approve").click()
    expect(card(page, key).locator(".standing")).to_have_text("Approved")
    card(page, key).get_by_role("link", name=customer.session_id).click()
    expect(answers(page)).to_have_text([f"The tools said: did {key}"])
    assert len(project.runs(key)) == 1


def test_turns_that_are_no_longer_stored_come_from_the_transcript_once(page, chat, project):
    gone, key = chat.start("call current_time", "say Early"), new_key()
    chat.say("call current_time", "say Early")
    expect(answers(page)).to_have_text(["Early", "Early"])
    # Neither of these may be taken for the deleted turn: one has its words, and the other will have its answer.
    assert chat.send({"messages": "call current_time\nsay Early", "instructions": "Obey"}).status_code == 422
    chat.start(f'call wait_for_file {{"key": "{key}"}}', "say Early")
    project.wait_for_run(key)
    wait_until(lambda: chat.server.http.delete(f"{API}/{gone}").status_code == 204)
    expect(page.get_by_text("No run is stored for these")).to_be_visible()
    project.release(key)
    expect(page.locator(".turn[data-status=completed]")).to_have_count(2)
    expect(answers(page)).to_have_text(["Early"] * 3)
    expect(page.locator(".message.user")).to_have_count(4)
    expect(page.locator(".tool .kind")).to_have_text(["Call", "Result"] * 3)
    expect(page.locator(".turn")).to_have_count(3)
