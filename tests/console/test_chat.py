"""The console's chat in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.chat_agent import APP, now_and_after_a_reload, replying
from tests.console.pages import ANSWER, LIMIT, answers, press, send, visit
from tests.support.calls import API, QUICK_TAKEOVER, call, new_id, script, submit
from tests.waiting.scripts import code, signal, start, suspended

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP, console=True, conversations=True, max_payload_bytes=LIMIT)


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
    server = serve(APP, console=True, conversations=True, **QUICK_TAKEOVER)
    visit(page, server, session=gate)
    send(page, "Where is my order?")
    expect(answers(page)).to_have_text(["Order 1042"])
    server.kill()
    expect(page.get_by_text("The server is not answering")).to_be_visible()
    send(page, "Thanks")
    serve(APP, port=server.port, console=True, conversations=True, **QUICK_TAKEOVER)
    expect(page.get_by_text("Recovered as attempt 2")).to_be_visible()
    expect(answers(page)).to_have_text(["Order 1042"])
    gate.touch()
    expect(answers(page)).to_have_text([ANSWER, "Thanks"])
    expect(page.get_by_text("The server is not answering")).to_be_hidden()
    page.reload()
    expect(page.get_by_text("Recovered as attempt 2")).to_be_visible()
    page.get_by_role("link", name="Details").first.click()
    expect(page.locator(".timeline :is(b, i)")).to_contain_text(["Queued", "Attempt 1", "Takeover", "Attempt 2"])


def test_a_wake_is_not_called_a_recovery(page, server):
    session = new_id()
    id = start(server, "return await context.wait_for('go')", session_id=session)
    suspended(server, id)
    visit(page, server, session=session)
    expect(page.locator(".progress")).to_have_text("Waiting for the signal go")
    signal(server, id, "go", "Awake")
    expect(answers(page)).to_have_text(["Awake"])
    expect(page.locator(".progress")).to_have_text("")
    page.get_by_role("link", name="Details").click()
    expect(page.locator(".timeline b")).to_have_text(["Queued", "Attempt 1", "Waiting", "Attempt 2"])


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
    expect(page.locator(".progress")).to_have_text(["Sending", "Sending"])
    page.unroute(f"**{API}")
    expect(answers(page)).to_have_text(["one", "two"])


def test_earlier_turns_are_added_above_without_moving_the_view(page, server):
    session = new_id()
    for number in range(25):
        call(server, number, session_id=session)
    visit(page, server, session=session)
    expect(page.locator(".turn")).to_have_count(20)
    page.get_by_role("button", name="Show earlier turns").focus()
    oldest = page.locator(".turn").first.element_handle()
    before = oldest.bounding_box()["y"]
    page.keyboard.press("Enter")
    expect(page.locator(".message.user")).to_have_text([str(number) for number in range(25)])
    assert oldest.bounding_box()["y"] == pytest.approx(before, abs=2)
    expect(page.get_by_role("log")).to_be_focused()
    page.get_by_label("Raw JSON").check()
    send(page, "25")
    expect(page.locator(".turn[data-status=completed]")).to_have_count(26)
    expect(page.locator("footer").last).to_be_in_viewport()


def test_an_output_that_only_resembles_a_chat_is_shown(page, server):
    session = new_id()
    for output in ({"output": [], "found": 0}, ""):
        call(server, script(output=output), session_id=session)
    visit(page, server, session=session)
    expect(page.locator(".turn > .said > pre")).to_have_text(['{ "output": [], "found": 0 }', '""'])


def test_stop_cancels_the_answer_and_what_waits_behind_it(page, server, gate):
    visit(page, server, session=gate)
    send(page, "Where is my order?")
    send(page, "Hello?")
    expect(answers(page)).to_have_text(["Order 1042"])
    page.route("**/cancel", lambda route: route.abort())
    press(page, "Stop")
    expect(page.locator(".progress")).to_have_text(["Stopping", "Stopping"])
    expect(page.get_by_role("button", name="Stopping")).to_be_disabled()
    page.unroute("**/cancel")
    expect(page.locator(".progress")).to_have_text(["Stopped", "Stopped"])
    expect(answers(page)).to_have_text(["Order 1042"])


def test_raw_json_is_sent_as_typed_and_failures_are_shown(page, server):
    visit(page, server, session=new_id())
    page.get_by_label("Raw JSON").check()
    send(page, "{order: 7}")
    expect(page.get_by_role("alert")).to_contain_text("That is not JSON")
    send(page, '{"order": 123456789012345678901}')
    expect(page.locator(".turn > .said > pre")).to_have_text('{ "echo": { "order": 123456789012345678901 } }')
    send(page, json.dumps(script(("emit", {"type": "status"}), ("refuse", ["NO_STOCK", "It has sold out."]))))
    expect(page.get_by_role("alert")).to_have_text("NO_STOCK It has sold out.")
    expect(page.locator(".event-line")).to_have_text(['{"type":"status"}'])


def test_a_second_tab_shows_the_turns_of_the_first_as_they_come(page, server, gate):
    other = page.context.new_page()
    for tab in (other, page):
        visit(tab, server, session=gate)
        expect(tab.get_by_text("Talk to your agent")).to_be_visible()
    send(page, "Where is my order?")
    expect(answers(other)).to_have_text(["Order 1042"])
    submit(server, "Thanks", session_id=str(gate))
    expect(other.locator(".progress")).to_have_text(["Working", "Waiting for its turn"])
    gate.touch()
    for tab in (other, page):
        expect(answers(tab)).to_have_text([ANSWER, "Thanks"])
        expect(tab.locator(".message.user")).to_have_text(["Where is my order?", "Thanks"])


@pytest.mark.parametrize("result", ["{'found': 2}", "reply.result()", "'Two were found.'"])
def test_words_that_were_only_streamed_stay_once_after_a_reload(page, server, result):
    session = new_id()
    visit(page, server, session=session)
    body = f"await reply.delta('Two were ')\nawait reply.delta('found.')\nreturn {result}"
    call(server, replying(body), session_id=session)
    for _ in now_and_after_a_reload(page):
        expect(page.locator(".turn[data-status=completed]")).to_be_visible()
        expect(answers(page)).to_have_text(["Two were found."])


def test_a_recovery_does_not_double_messages_without_ids(page, serve, gate):
    server = serve(APP, console=True, conversations=True, **QUICK_TAKEOVER)
    body = f"""
        for text in ("Looking", "Again", "Again"):
            await reply.delta(text)
            await reply.message({{"role": "assistant", "content": text}})
        await reply.delta(f"Attempt {{context.attempt}}")
        await gate({str(gate)!r})
        return {{"found": 2}}
    """
    submit(server, replying(body), session_id="s")
    visit(page, server, session="s")
    expect(answers(page)).to_have_text(["Looking", "Again", "Again", "Attempt 1"])
    server.kill()
    serve(APP, port=server.port, console=True, conversations=True, **QUICK_TAKEOVER)
    expect(answers(page)).to_have_text(["Looking", "Again", "Again", "Attempt 2"])
    gate.touch()
    expect(page.locator(".turn[data-status=completed]")).to_be_visible()
    page.reload()
    expect(answers(page)).to_have_text(["Looking", "Again", "Again", "Attempt 2"])


def test_reasoning_is_kept_apart_and_a_retracted_draft_goes(page, server, gate):
    body = f"""
        await reply.reasoning("A guess", "a")
        await reply.delta("Wrong", "a")
        await gate({str(gate)!r})
        await reply.retract("a")
        await reply.reasoning("Let me think", "a")
        await reply.message({{"id": "a", "role": "assistant", "content": "Right"}})
        await reply.usage("m", 1000, 20)
        await reply.usage("m", 500, 3)
        return reply.result()
    """
    submit(server, replying(body), session_id=str(gate))
    visit(page, server, session=gate)
    expect(answers(page)).to_have_text(["Wrong"])
    gate.touch()
    for _ in now_and_after_a_reload(page):
        expect(answers(page)).to_have_text(["Right"])
        expect(page.locator(".tool .preview")).to_have_text(["Let me think"])
        expect(page.locator(".tokens")).to_have_text("1,500 tokens in, 23 out")


def test_a_failed_turn_is_retried_once_and_its_input_is_not_repeated(page, server, gate):
    body = f"""
        import os
        if not os.path.exists({str(gate)!r}):
            raise AgentError("NO_STOCK", "It has sold out.")
        return "In stock"
    """
    call(server, code(body), session_id=str(gate))
    visit(page, server, session=gate)
    gate.touch()
    page.get_by_role("button", name="Retry").dblclick()
    expect(answers(page)).to_have_text(["In stock"])
    page.reload()
    expect(answers(page)).to_have_text(["In stock"])
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.locator(".message.user:visible")).to_have_count(1)
    expect(page.get_by_role("button", name="Retry")).to_be_hidden()


def test_a_message_goes_to_the_session_that_was_just_typed(page, server):
    old, new = new_id(), f"tickets/{new_id()} é?"
    visit(page, server, session=old)
    expect(page.get_by_text("Talk to your agent")).to_be_visible()
    page.get_by_label("Message").fill("Hello")
    page.get_by_label("Session").fill(new)
    press(page, "Send")
    expect(answers(page)).to_have_text(["Hello"])
    assert [len(server.http.get(API, params={"session_id": id}).json()["invocations"]) for id in (old, new)] == [0, 1]
    page.go_back()
    expect(page.get_by_label("Session")).to_have_value(old)


def test_it_follows_the_end_until_the_reader_leaves_it(page, server, tmp_path):
    body = f"""
        for part in "abc":
            await reply.delta("".join(f"{{part}}{{line}}\\n\\n" for line in range(60)))
            await gate({str(tmp_path)!r} + "/" + part)
    """
    visit(page, server, session=tmp_path)
    id = submit(server, replying(body), session_id=str(tmp_path))
    expect(page.get_by_text("a59", exact=True)).to_be_in_viewport()
    page.get_by_role("log").evaluate("log => log.scrollTo(0, 0)")
    (tmp_path / "a").touch()
    expect(page.get_by_text("b59", exact=True)).to_be_attached()
    expect(page.locator(".message.user")).to_be_in_viewport()
    press(page, "Go to the end")
    (tmp_path / "b").touch()
    expect(page.get_by_text("c59", exact=True)).to_be_in_viewport()
    expect(page.get_by_role("button", name="Go to the end")).to_be_hidden()
    server.http.post(f"{API}/{id}/cancel")


def test_of_a_huge_answer_only_the_start_and_the_end_are_laid_out(page, server):
    session = new_id()
    visit(page, server, session=session)
    body = """
        for number in range(5000):
            await reply.delta(f"**{number}** " + "word " * 80 + "\\n\\n")
        await reply.delta("The end")
        return reply.result()
    """
    submit(server, replying(body), session_id=session)
    expect(page.locator(".turn[data-status=completed] .ending")).to_contain_text("The end")
    expect(page.locator("footer")).to_be_in_viewport()
    assert page.get_by_role("log").evaluate("log => log.textContent.length") < 70_000
    page.locator("summary", has_text="2,053,897 characters").click()
    expect(page.locator(".tool[open] pre")).to_contain_text("**0** word")


def test_without_the_session_routes_it_names_the_setting_and_still_chats(page, shared_serve):
    visit(page, shared_serve(APP, console=True), session=new_id())
    expect(page.locator(".remark")).to_contain_text("conversations setting is off")
    send(page, "refund it")
    press(page, "Approve")
    expect(answers(page)).to_have_text(["Refunded."])
    page.reload()
    expect(answers(page)).to_have_text(["Refunded."])
    expect(page.locator(".question")).to_have_count(0)
