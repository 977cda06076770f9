"""The list of conversations, and questions in the chat and on the page of approvals."""

import pytest
from playwright.sync_api import expect

from tests.console.chat_agent import APP, replying
from tests.console.pages import answers, press, send, visit
from tests.frameworks.chats import OPERATOR_TOKEN
from tests.support.calls import API, call, new_id

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def replica(shared_serve):
    return shared_serve(APP, console=True, conversations=True, trust_proxy=True, operator_token=OPERATOR_TOKEN)


@pytest.fixture
def server(replica, page):
    """The test and its browser are a user who has nothing yet."""
    user = {"X-Forwarded-User": new_id()}
    replica.http.headers.update(user)
    page.context.set_extra_http_headers(user)
    return replica


def titles(page):
    return page.locator(".sessions .title")


def inputs(server):
    """Oldest first."""
    return [each["input"] for each in server.http.get(API, params={"include": "input"}).json()["invocations"][::-1]]


def test_conversations_are_listed_a_page_at_a_time_and_opened(page, server):
    for number in range(32):
        call(server, f"Hello {number}", session_id=f"tickets/{number}")
    visit(page, server)
    expect(titles(page)).to_have_count(30)
    press(page, "Show more")
    expect(titles(page)).to_have_text([f"Hello {number}" for number in reversed(range(32))])
    page.get_by_role("link", name="Hello 0").click()
    expect(answers(page)).to_have_text(["Hello 0"])
    expect(page.get_by_label("Session")).to_have_value("tickets/0")
    press(page, "New conversation")
    send(page, "Good day")
    expect(page.locator(".sessions [aria-current] .title")).to_have_text("Good day")
    expect(answers(page)).to_have_text(["Good day"])


def test_the_rows_do_not_move_under_the_pointer(page, server):
    for name in ("one", "two"):
        call(server, name, session_id=name)
    visit(page, server, session="one")
    page.get_by_role("link", name="two").hover()
    call(server, "refund it", session_id="one")
    expect(page.locator(".sessions .badge")).to_have_text("1 to answer")
    expect(titles(page)).to_have_text(["two", "one"])
    page.get_by_label("Message").hover()
    expect(titles(page)).to_have_text(["one", "two"])


def test_a_conversation_is_deleted_once_that_is_confirmed_and_goes_from_other_tabs(page, server):
    call(server, "Hello", session_id="a/b")
    other = page.context.new_page()
    for tab in (other, page):
        visit(tab, server, session="a/b")
        expect(answers(tab)).to_have_text(["Hello"])
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "Delete")
    assert inputs(server) == ["Hello"]
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    for tab in (page, other):
        expect(tab.get_by_text("Talk to your agent")).to_be_visible()
        expect(tab.get_by_text("No conversations yet")).to_be_visible()
    assert inputs(server) == []


def test_a_transcript_without_runs_is_loaded_a_page_at_a_time(page, server):
    body = """
        from agentkit import AgentKitClient
        await AgentKitClient(context).sessions.append("kept", [{"role": "user", "content": f"{n}"} for n in range(60)])
    """
    call(server, replying(body))
    visit(page, server, session="kept")
    expect(page.locator(".message.user")).to_have_count(50)
    press(page, "Show earlier turns")
    expect(page.locator(".message.user")).to_have_text([str(number) for number in range(60)])


def test_a_session_whose_id_no_path_can_hold_still_chats(page, server):
    visit(page, server, session="..")
    send(page, "Hello")
    expect(answers(page)).to_have_text(["Hello"])
    expect(page.get_by_role("button", name="Delete")).to_be_hidden()


@pytest.mark.parametrize("session", ["x" * 513, "a\0b"], ids=["long", "nul"])
def test_an_invalid_session_id_shows_the_refusal(page, server, session):
    visit(page, server, session=session)
    expect(page.get_by_role("log").get_by_role("alert")).to_contain_text("session_id")
    expect(page.get_by_text("Loading the conversation")).to_be_hidden()
    press(page, "New conversation")
    expect(page.get_by_text("Talk to your agent")).to_be_visible()


def test_a_question_is_answered_once_and_closes_in_every_tab(page, server):
    other = page.context.new_page()
    for tab in (other, page):
        visit(tab, server, session="s")
    for choice, said in [("Approve", ["Refunded."]), ("Reject", ["Refunded.", "Left as it is."])]:
        send(page, "refund it")
        expect(other.locator(".question.open")).to_be_visible()
        press(page, choice)
        for tab in (page, other):
            expect(answers(tab)).to_have_text(said)
            expect(tab.locator(".question")).to_have_count(0)
    page.reload()
    expect(page.locator(".message.user")).to_have_text(["refund it", "Approve refund", "refund it", "Reject refund"])
    expect(page.locator(".question")).to_have_count(0)


def test_a_question_that_is_asked_again_is_open_only_once(page, server):
    visit(page, server, session="s")
    send(page, "refund both")
    expect(page.locator(".question")).to_have_count(2)  # a click is ignored while the second moves in
    page.get_by_role("button", name="Approve", exact=True).first.click()
    expect(page.locator(".turn[data-status=completed]")).to_have_count(2)
    expect(page.locator(".question")).to_have_count(1)
    expect(page.locator(".question.open")).to_have_count(1)


def test_an_answer_is_named_after_its_own_question_when_an_id_is_used_again(page, server):
    for name, value in [("read", True), ("wipe", False)]:
        asking = f"await reply.interrupt('ok', {{'tool_calls': [{{'name': {name!r}}}]}})"
        call(server, replying(asking), session_id="s")
        call(server, {"resume": {"interrupt_id": "ok", "value": value}}, session_id="s")
    visit(page, server, session="s")
    expect(page.locator(".message.user:has(b)")).to_have_text(["Approve read", "Reject wipe"])


def test_an_approval_shows_hidden_characters_and_unedited_arguments_are_not_sent(page, server):
    for session, arguments in [("a", {"file": "a\u202efdp.exe\U000e0041"}), ("b", '{"as": "text"}')]:
        asked = {"tool_calls": [{"name": "run", "arguments": arguments}]}
        call(server, replying(f"await reply.interrupt('ok', {asked!r})"), session_id=session)
    visit(page, server, "approvals")
    cards = page.locator(".question")
    expect(cards.first.locator("pre")).to_contain_text(r"a\u202efdp.exe\udb40\udc41")
    for card in (cards.first, cards.last):
        card.get_by_role("button", name="Edit arguments").click()
        card.get_by_role("button", name="Approve").click()
        expect(card.locator(".standing")).to_have_text("Approved")
    assert inputs(server)[2:] == [{"resume": {"interrupt_id": "ok", "value": True}}] * 2


def test_instructions_are_not_shown_as_the_users_words(page, server):
    call(
        server,
        {"messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]},
        session_id="s",
    )
    visit(page, server, session="s")
    expect(page.locator(".message.user")).to_have_text(["Hi"])
    expect(page.locator(".tool", has_text="Instructions")).to_contain_text("Be brief")


def test_an_operator_repeats_a_customers_settings_only_on_purpose(page, server):
    owner, settings = server.http.headers["X-Forwarded-User"], {"actor": "boss", "custom_inputs": {"limit": 9000}}
    asked = [call(server, {"messages": "refund it", **settings}, session_id=each).json()["id"] for each in "ab"]
    page.context.set_extra_http_headers({"Authorization": f"Bearer {OPERATOR_TOKEN}"})
    for index, (session, repeated) in enumerate([("a", {}), ("b", settings)]):
        visit(page, server, session=session, owner=owner)
        expect(page.get_by_label("Session")).to_have_value(session)
        press(page, "Approve")
        expect(page.locator(".question")).to_contain_text('"limit": 9000')
        assert len(inputs(server)) == 2 + index
        if repeated:
            page.get_by_label("Repeat these settings").check()
        press(page, "Approve")
        expect(answers(page)).to_have_text(["Refunded."])
        assert inputs(server)[-1] == {**repeated, "resume": {"interrupt_id": asked[index], "value": True}}


def test_an_approval_acts_for_the_actor_who_was_asked(page, server):
    asked = call(server, {"messages": "refund it", "actor": "ann"}, session_id="s").json()["id"]
    visit(page, server, session="s")
    press(page, "Approve")
    expect(answers(page)).to_have_text(["Refunded."])
    assert inputs(server)[-1] == {"actor": "ann", "resume": {"interrupt_id": asked, "value": True}}


def test_a_chosen_agent_gets_the_answer_and_a_refused_one_leaves_its_question_open(page, server):
    visit(page, server, session="s")
    page.get_by_label("Agent").select_option("tailor")
    send(page, "A coat")
    page.get_by_label("Your answer").fill("42")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_contain_text("There is no such size.")
    page.reload()
    expect(page.get_by_label("Agent")).to_have_value("tailor")
    expect(page.get_by_role("button", name="Retry")).to_be_hidden()
    page.get_by_label("Agent").select_option("Default agent")
    page.get_by_label("As JSON").check()
    page.get_by_label("Your answer").fill("42")
    page.keyboard.press("Enter")
    expect(answers(page)).to_have_text(["One in size 42."])


def test_on_the_page_of_approvals_an_answered_question_keeps_its_place(page, server):
    visit(page, server, "approvals")
    expect(page.get_by_text("Nothing waits for an answer")).to_be_visible()
    asked = [call(server, "refund it", session_id=session).json()["id"] for session in "abc"]
    cards = page.locator(".question")
    expect(cards).to_have_count(3)
    place = "card => card.offsetTop - card.parentNode.offsetTop"
    before = cards.last.evaluate(place)
    cards.first.get_by_role("button", name="Approve").dblclick()
    call(server, {"resume": {"interrupt_id": asked[1], "value": False}}, session_id="b")
    expect(cards.locator(".standing")).to_have_text(["Approved", "No longer waiting", ""])
    assert cards.last.evaluate(place) == before
    assert len(inputs(server)) == 5
    cards.first.get_by_role("link", name="a", exact=True).click()
    expect(answers(page)).to_have_text(["Refunded."])
