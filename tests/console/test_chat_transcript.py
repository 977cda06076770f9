"""The messages that only a session's transcript has, among its stored turns."""

import pytest
from playwright.sync_api import expect

from tests.console.chat_agent import APP, replying
from tests.console.pages import press, send, visit
from tests.frameworks.chats import OPERATOR_TOKEN
from tests.support.calls import API, call, new_id
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ROUTE = "/console/api/transcript"
both_ways = pytest.mark.parametrize("names_turn", [True, False], ids=["adapter", "hand-written"])


@pytest.fixture(scope="module")
def server(shared_serve):
    server = shared_serve(APP, console=True, conversations=True, trust_proxy=True, operator_token=OPERATOR_TOKEN)
    server.http.headers["X-Forwarded-User"] = "ann"
    return server


@pytest.fixture
def session():
    return new_id()


def say(server, session, text, **custom_inputs):
    id, input = new_id(), {"messages": text, "custom_inputs": custom_inputs}
    call(server, input, id=id, session_id=session, agent="scribe")
    return id


def delete(server, id):
    assert server.http.delete(f"{API}/{id}").status_code == 204


def add_from_outside(server, session, items):
    adding = f"from agentkit import AgentKitClient\nawait AgentKitClient(context).sessions.append({session!r}, {items})"
    assert call(server, replying(adding)).status_code == 200


def users(texts):
    return [{"role": "user", "content": text} for text in texts]


def show(page, server, session):
    page.context.set_extra_http_headers({"X-Forwarded-User": "ann"})
    visit(page, server, session=session)


def messages(page):
    return page.locator(".message:visible")


@both_ways
def test_a_deleted_turn_is_not_taken_for_a_stored_one_with_its_words(page, server, session, names_turn):
    gone = say(server, session, "Yes", names_turn=names_turn)
    say(server, session, "Yes", fails=True)
    delete(server, gone)
    show(page, server, session)
    expect(messages(page)).to_have_text(["Yes", "Noted: Yes", "Yes"])


@both_ways
def test_a_turn_that_is_deleted_from_the_middle_keeps_its_place(page, server, session, names_turn):
    ids = [say(server, session, text, names_turn=names_turn) for text in ("Yes", "No", "Yes")]
    delete(server, ids[1])
    show(page, server, session)
    expect(messages(page)).to_have_text(["Yes", "Noted: Yes", "No", "Noted: No", "Yes", "Noted: Yes"])
    expect(page.locator(".strays .message")).to_have_text(["No", "Noted: No"])


def test_a_retry_stands_for_the_turn_that_it_goes_on_with(page, server, session, tmp_path):
    body = f"""
        from pathlib import Path
        from agentkit.memory.conversation import Conversation
        said = {{"role": "assistant", "content": "Done"}}
        conversation = await Conversation.open(context, context.session_id)
        conversation.replace([said])
        conversation.save()
        await reply.message(said)
        Path({str(tmp_path / "mended")!r}).read_text()
        return reply.result()
    """
    failed = new_id()
    call(server, replying(body), id=failed, session_id=session)
    (tmp_path / "mended").touch()
    assert server.http.post(API, json={"id": new_id(), "retry_of": failed}).status_code == 200
    delete(server, failed)
    show(page, server, session)
    expect(page.locator(".turn[data-status=completed]")).to_be_visible()
    expect(page.locator(".message.assistant")).to_have_text(["Done"])


def test_turns_and_what_was_added_between_them_are_paged_without_a_gap(page, server, session):
    numbers, said = [str(number) for number in range(60)], []
    add_from_outside(server, session, users(["Before all"]))
    for text in ["First", "Second", *numbers[:19]]:
        say(server, session, text)
        said += [text, f"Noted: {text}"]
        if text in ("First", "17"):
            said += (added := numbers if text == "17" else ["A note"])
            add_from_outside(server, session, users(added))
    show(page, server, session)
    for shown in (said[-52:], said[3:]):
        expect(messages(page)).to_have_text(shown)
        press(page, "Show earlier turns")
    expect(messages(page)).to_have_text(["Before all", *said])
    expect(page.get_by_role("button", name="Show earlier turns")).to_be_hidden()


def test_no_turn_is_shown_while_what_could_move_it_is_still_loading(page, server, session):
    say(server, session, "Yes", fails=True)
    held = []
    page.route(f"**{ROUTE}?*", lambda route: held.append(route))
    show(page, server, session)
    wait_until(lambda: page.evaluate("new Promise(requestAnimationFrame)") and held)
    send(page, "Hello")
    expect(messages(page)).to_have_text(["Hello"])
    held[0].continue_()
    expect(messages(page)).to_have_text(["Yes", "Hello", "Hello"])


def test_the_whole_transcript_has_what_a_turn_kept_and_did_not_say(page, server, session):
    unsaid = [str(number) for number in range(60)]
    declined = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]}
    items = [*users(unsaid), {"type": "reasoning"}, 7, declined]
    keeping = (
        f"from agentkit import AgentKitClient\nawait AgentKitClient(context).sessions.append({session!r}, {items})"
    )
    call(server, replying(keeping), session_id=session)
    show(page, server, session)
    whole = page.locator(".whole-transcript")
    whole.get_by_text("Whole transcript").click()
    expect(whole.locator(".message")).to_have_count(48)
    call(server, "Hello", session_id=session)
    expect(page.locator(".turn[data-status=completed]")).to_have_count(2)
    expect(whole.get_by_text("Whole transcript")).to_be_in_viewport()  # its reader is not taken to the end
    press(page, "Show earlier messages")
    expect(whole.locator(".message")).to_have_text([*unsaid, "No"])
    expect(page.locator(".strays")).to_have_count(0)


def test_a_transcript_is_its_owners_and_needs_the_session_routes(server, shared_serve, session):
    def read(where=server, session=session, **headers):
        return where.http.get(ROUTE, params={"session_id": session}, headers=headers)

    add_from_outside(server, session, ["secret"])
    bob, operator = {"X-Forwarded-User": "bob"}, {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
    for_ann = {"X-AgentKit-Owner": "ann"}
    assert [each["item"] for each in read().json()["entries"]] == ['"secret"']
    assert read(**operator, **for_ann).json() == read().json()
    assert read(**bob).json()["entries"] == []
    assert read(**bob, **for_ann).status_code == 403
    assert [read(session=each).status_code for each in ("", "a\0b", "x" * 513)] == [422] * 3
    without_routes = shared_serve(APP, console=True, trust_proxy=True, concurrency=0)
    assert read(without_routes, **{"X-Forwarded-User": "ann"}).status_code == 404


def test_a_page_of_large_items_is_cut_short(server, session):
    add_from_outside(server, session, "[str(number) * 900_000 for number in range(7)]")
    last = server.http.get(ROUTE, params={"session_id": session}).json()
    query = {"session_id": session, "before": last["entries"][0]["position"]}
    first = server.http.get(ROUTE, params=query).json()
    assert [each["item"][1] for each in first["entries"] + last["entries"]] == list("0123456")
    assert (len(last["entries"]), last["has_earlier"], first["has_earlier"]) == (5, True, False)
