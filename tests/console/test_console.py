"""The console in a real browser."""

import json
import subprocess
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.calls import API, HANG, QUICK_TAKEOVER, call, new_id, script, submit
from tests.support.postgres import connect
from tests.waiting.scripts import signal, start, suspended

pytestmark = pytest.mark.slow

APP = "tests.console.agent:app"
LIMIT = 300_000
ANSWER = "Order 1042 has shipped, and is due on Thursday."
HTML = "<img src=x onerror=alert(1)><script>alert(1)</script>'\"</pre><marquee>é $(false)"


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP, console=True, max_payload_bytes=LIMIT)


@pytest.fixture
def gate(tmp_path):
    """The agent's answer about an order waits for the file that its session is named after."""
    return tmp_path / "gate"


def visit(page, server, place="chat", **parameters):
    page.goto(f"{server.url}/console#/{place}?{urlencode(parameters)}")


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name).click()


def answers(page):
    return page.locator(".message.assistant > p")


def copied(page, name):
    press(page, name)
    expect(page.get_by_role("button", name=name)).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def replay(page):
    return subprocess.check_output(copied(page, "Copy as curl") + " -s --noproxy '*'", shell=True, text=True)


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


def test_the_list_is_live_and_filtered_and_leads_to_cancel(page, server):
    session = new_id()
    visit(page, server, "invocations")
    page.get_by_label("Session").fill(session)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    call(server, session_id=session)
    id = submit(server, HANG, session_id=session)
    submit(server, session_id=session)
    expect(page.locator(".badge")).to_have_text(["queued", "active", "completed"])
    page.get_by_label("Status").select_option("active")
    expect(page.locator(".badge")).to_have_text(["active"])
    page.get_by_role("link", name=id[:8]).click()
    press(page, "Cancel")
    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    expect(page.get_by_role("option").locator("b")).to_have_text(["run.started", "run.cancelled"])
    visit(page, server, f"invocations/{new_id()}")
    expect(page.get_by_role("alert")).to_contain_text("There is no invocation with that id")


def test_stored_html_stays_text_and_what_is_copied_runs(page, server, shared_url):
    id = call(server, HTML, session_id=HTML, metadata={HTML[:60]: HTML}).json()["id"]
    call(server, script(("emit", {"type": HTML}), ("refuse", [HTML, HTML])), session_id=HTML)
    for place, proof in [("chat", ".problem"), ("invocations", "td a:not(.mono)"), (f"invocations/{id}", "dl")]:
        visit(page, server, place, session=HTML)
        expect(page.locator(proof).first).to_contain_text(HTML)
        expect(page.locator("main").locator("img, script, marquee")).to_have_count(0)
    assert replay(page) == server.http.get(f"{API}/{id}/events").text
    with connect(shared_url) as db:
        assert db.execute(copied(page, "Copy as SQL")).fetchone()["input"] == HTML


def test_numbers_are_shown_and_copied_as_they_were_sent(page, server):
    id = call(server, {"temperature": 1.0, "large": 1e16}).json()["id"]
    visit(page, server, f"invocations/{id}")
    assert replay(page) == server.http.get(f"{API}/{id}/events").text
    expect(page.locator("pre").first).to_contain_text('"temperature": 1.0')


def test_ten_thousand_events_make_few_elements(page, server):
    visit(page, server, session=new_id())
    send(page, "flood")
    expect(page.locator(".turn[data-status=completed]")).to_contain_text("w9998 w9999")
    page.get_by_role("link", name="Details").click()
    expect(page.get_by_text("Events (10,003)")).to_be_visible()
    page.get_by_role("listbox").press("End")
    expect(page.get_by_role("option", selected=True)).to_contain_text("10003run.completed")
    assert page.locator("*").count() < 400


def test_nothing_overflows_a_narrow_screen_and_the_theme_is_kept(page, server):
    id = call(server, "x" * 300, session_id="y" * 300).json()["id"]
    page.set_viewport_size({"width": 360, "height": 640})
    for place, last in [("chat", ".turn"), ("invocations", "td"), (f"invocations/{id}", ".rows b")]:
        visit(page, server, place, session="y" * 300)
        expect(page.locator(last).first).to_be_visible()
        for box in page.locator("body, header, main, .scroller").all():
            assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), place
    press(page, "Dark theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 24)")


def test_it_shows_nothing_without_the_servers_token(page, serve):
    server = serve(APP, dev=True, api_token="right")
    assert "default-src 'none'" in server.http.get("/console/").headers["content-security-policy"]
    visit(page, server, "invocations")
    for token, reason in [("wrong", "Send this server's api_token"), ("right", "That token was not accepted")]:
        expect(page.get_by_role("dialog")).to_contain_text(reason)
        expect(page.get_by_text("No invocations yet")).to_be_hidden()
        page.get_by_label("API token").fill(token)
        press(page, "Continue")
    expect(page.get_by_text("No invocations yet")).to_be_visible()


def test_it_is_off_unless_asked_for(serve):
    assert serve(APP).http.get("/console/").status_code == 404
