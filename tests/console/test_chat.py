"""The console's chat in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.pages import ANSWER, APP, LIMIT, answers, press, send, visit
from tests.support.calls import API, QUICK_TAKEOVER, call, new_id, script
from tests.waiting.scripts import signal, start, suspended

pytestmark = pytest.mark.slow


def test_an_answer_streams_with_its_tool_and_resumes_after_a_reload(page, server, gate):
    visit(page, server, session=gate)
    expect(page.get_by_text("Talk to your agent")).to_be_visible()
    page.keyboard.type("Where is my order?\n")
    expect(answers(page)).to_have_text(["Order 1042"])
    page.reload()
    expect(answers(page)).to_have_text(["Order 1042"])
    gate.touch()
    expect(answers(page)).to_have_text([ANSWER])
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    page.reload()
    expect(page.locator(".message.user")).to_have_text(["Where is my order?"])
    page.locator("summary", has_text="Result").click()
    expect(page.locator(".tool pre")).to_contain_text('"due": "Thursday"')


def test_a_sigkill_in_mid_answer_resumes_it_and_shows_as_a_takeover(page, serve, gate):
    server = serve(APP, console=True, **QUICK_TAKEOVER)
    visit(page, server, session=gate)
    send(page, "Where is my order?")
    expect(answers(page)).to_have_text(["Order 1042"])
    server.kill()
    expect(page.get_by_text("The server is not answering")).to_be_visible()
    send(page, "Thanks")
    serve(APP, port=server.port, console=True, **QUICK_TAKEOVER)
    expect(page.get_by_text("Recovered as attempt 2")).to_be_visible()
    expect(answers(page)).to_have_text(["Order 1042"])
    gate.touch()
    expect(answers(page)).to_have_text([ANSWER, "Thanks"])
    expect(page.get_by_text("The server is not answering")).to_be_hidden()
    page.reload()
    expect(page.get_by_text("Recovered as attempt 2")).to_be_visible()
    page.get_by_role("link", name="Details").first.click()
    expect(page.locator(".timeline b")).to_have_text(["Queued", "Attempt 1", "Takeover", "Attempt 2"])


def test_a_wake_is_not_called_a_recovery(page, server):
    session = new_id()
    id = start(server, "return await context.wait_for('go')", session_id=session)
    suspended(server, id)
    visit(page, server, session=session)
    expect(page.locator(".turn")).to_be_visible()
    with page.expect_response("**?include=attempts"):
        signal(server, id, "go", "Awake")
    expect(answers(page)).to_have_text(["Awake"])
    expect(page.locator(".turn footer")).to_have_text("Details")
    page.get_by_role("link", name="Details").click()
    expect(page.locator(".timeline b")).to_have_text(["Queued", "Attempt 1", "Waiting", "Attempt 2"])


def test_an_interrupt_is_approved_or_rejected_once(page, server):
    visit(page, server, session=new_id())
    for choice, said in [("Approve", ["Refunded."]), ("Reject", ["Refunded.", "Left as it is."])]:
        send(page, "refund it")
        press(page, choice)
        expect(answers(page)).to_have_text(said)
    page.reload()
    expect(page.locator(".question .controls")).to_have_text(["Approved", "Rejected"])


def test_a_question_that_is_asked_again_is_open_only_once(page, server):
    visit(page, server, session=new_id())
    send(page, "refund both")
    page.get_by_role("button", name="Approve").first.click()
    expect(page.locator(".question .controls")).to_have_text(["Approved", "Asked again below", "ApproveReject"])


def test_an_approval_acts_for_the_actor_who_was_asked(page, server):
    session = new_id()
    asked = call(server, {"messages": "refund it", "actor": "ann"}, session_id=session).json()["id"]
    visit(page, server, session=session)
    press(page, "Approve")
    expect(answers(page)).to_have_text(["Refunded."])
    newest = server.http.get(API, params={"session_id": session, "include": "input"}).json()["invocations"][0]
    assert newest["input"] == {"actor": "ann", "resume": {"interrupt_id": asked, "value": True}}


def test_a_refused_message_is_given_back_and_leaves_a_question_open(page, server):
    visit(page, server, session=new_id())
    send(page, "refund it")
    expect(page.locator(".question.open")).to_be_visible()
    send(page, "long " * (LIMIT // 5) + "end")
    expect(page.get_by_role("alert")).to_contain_text("PAYLOAD_TOO_LARGE")
    assert page.get_by_label("Message").input_value().endswith("long end")
    expect(page.get_by_role("link", name="Details")).to_have_count(1)
    press(page, "Approve")
    expect(answers(page)).to_have_text(["Refunded."])


def test_unsent_messages_outlast_another_page_and_a_reload(page, server):
    visit(page, server, session=new_id())
    expect(page.get_by_text("Talk to your agent")).to_be_visible()
    page.route(f"**{API}", lambda route: route.abort())
    send(page, "one")
    page.get_by_role("link", name="Its invocations").click()
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.get_by_role("link", name="Chat").click()
    send(page, "two")
    page.reload()
    expect(page.locator("footer span")).to_have_text(["Sending", "Sending"])
    page.unroute(f"**{API}")
    expect(answers(page)).to_have_text(["one", "two"])


def test_earlier_turns_are_added_above_without_moving_the_view(page, server):
    session = new_id()
    for number in range(35):
        call(server, number, session_id=session)
    visit(page, server, session=session)
    expect(page.locator(".turn")).to_have_count(30)
    page.get_by_role("button", name="Show earlier turns").focus()
    oldest = page.locator(".turn").first.element_handle()
    before = oldest.bounding_box()["y"]
    page.keyboard.press("Enter")
    expect(page.locator(".message.user")).to_have_text([str(number) for number in range(35)])
    assert oldest.bounding_box()["y"] == pytest.approx(before, abs=2)
    expect(page.get_by_role("log")).to_be_focused()
    page.get_by_label("Raw JSON").check()
    send(page, "35")
    expect(page.locator(".turn[data-status=completed]")).to_have_count(36)
    expect(page.locator("footer").last).to_be_in_viewport()


def test_an_output_that_only_resembles_a_chat_is_shown_and_a_long_one_waits_for_a_click(page, server):
    session = new_id()
    for output in ({"output": [], "found": 0}, "", "word " * 41_000 + "end"):
        call(server, script(output=output), session_id=session)
    visit(page, server, session=session)
    expect(page.locator(".said pre")).to_have_text(['{ "output": [], "found": 0 }', '""'])
    press(page, "Show all 205,003 characters")
    expect(answers(page)).to_contain_text("word end")


def test_stop_cancels_the_answer_and_what_waits_behind_it(page, server, gate):
    visit(page, server, session=gate)
    send(page, "Where is my order?")
    send(page, "Hello?")
    expect(answers(page)).to_have_text(["Order 1042"])
    press(page, "Stop")
    expect(page.locator("footer span")).to_have_text(["Stopped", "Stopped"])
    expect(answers(page)).to_have_text(["Order 1042"])


def test_raw_json_is_sent_as_typed_and_failures_are_shown(page, server):
    visit(page, server, session=new_id())
    page.get_by_label("Raw JSON").check()
    send(page, "{order: 7}")
    expect(page.get_by_role("alert")).to_contain_text("That is not JSON")
    send(page, '{"order": 123456789012345678901}')
    expect(page.locator(".said pre")).to_have_text('{ "echo": { "order": 123456789012345678901 } }')
    send(page, json.dumps(script(("emit", {"type": "status"}), ("refuse", ["NO_STOCK", "It has sold out."]))))
    expect(page.get_by_role("alert")).to_have_text("NO_STOCK It has sold out.")
    expect(page.locator(".event-line")).to_have_text(['{"type":"status"}'])
