"""The console's list of invocations, and the way from it to one of them, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.pages import HTML, copied, press, replay, visit
from tests.support.calls import API, HANG, call, new_id, script, submit
from tests.support.postgres import connect

pytestmark = pytest.mark.slow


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


def test_numbers_and_keys_are_shown_and_copied_as_they_were_sent(page, server):
    value = {"b": 1, "2024": 2, "10": 4, "temperature": 1.0, "large": 1e16}
    id = call(server, value).json()["id"]
    visit(page, server, f"invocations/{id}")
    assert replay(page) == server.http.get(f"{API}/{id}/events").text
    page.get_by_role("listbox").press("End")
    shown = [value, {"echo": value}, {"type": "run.completed", "output": {"echo": value}}]
    expect(page.locator("pre")).to_have_text([json.dumps(each, indent=2) for each in shown])


def ids(page):
    return page.locator("td.id a")


def test_rows_keep_their_places_under_the_pointer_and_still_change(page, server, gate):
    tag = {"batch": new_id()}
    first = submit(server, script(("gate", gate)), metadata=tag)
    visit(page, server, "invocations", metadata=f"batch:{tag['batch']}")
    expect(page.locator(".badge")).to_have_text(["active"])
    ids(page).hover()
    place = ids(page).bounding_box()
    second = submit(server, session_id="a long name " * 40, metadata=tag)
    gate.touch()
    expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
    expect(page.locator(".badge")).to_have_text(["completed"])
    assert ids(page).bounding_box() == place
    page.mouse.move(0, 0)
    expect(ids(page)).to_have_text([second, first])


def test_on_a_touch_screen_rows_wait_to_be_asked_for(browser, server):
    session = new_id()
    first = submit(server, session_id=session)
    with browser.new_context(has_touch=True, is_mobile=True, viewport={"width": 375, "height": 700}) as context:
        page = context.new_page()
        visit(page, server, "invocations", session=session)
        place = ids(page).bounding_box()
        second = submit(server, session_id=session)
        expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
        assert ids(page).bounding_box() == place
        page.get_by_role("button", name="Show 1 new").tap()
        expect(ids(page)).to_have_text([second, first])


def test_an_id_opens_its_invocation_however_it_is_pasted(page, server):
    id = call(server).json()["id"]
    spellings = [f'  "{id.upper()}", ', f"{server.url}/{new_id()}{API}/{id}/events?after=1", id.replace("-", "")]
    spellings += [f"trace {new_id().replace('-', '')} failed {id}", str({"session_id": new_id(), "invocation_id": id})]
    visit(page, server, "invocations")
    for label, text in [*(("Open", each) for each in [*spellings, id[:8]]), ("Session", f" '{id}' ")]:
        expect(page.get_by_role("link", name=id[:8])).to_be_visible()
        page.get_by_label(label).fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text(id)
        address = page.url
        page.go_back()
    page.evaluate("text => navigator.clipboard.writeText(text)", address)
    for text, cause in [(new_id(), "There is no invocation with the id"), ("order 7", "An id is a UUID")]:
        page.get_by_label("Open").fill(text)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(cause)
    page.locator("h1").click()
    page.keyboard.press("ControlOrMeta+v")
    expect(page.locator("h1")).to_contain_text(id)


def test_a_filter_that_is_pasted_with_quotes_or_spaces_leads_to_what_was_meant(page, server):
    name = new_id()
    id = call(server, session_id=f"ticket {name}", metadata={"team": f"blue: {name}"}).json()["id"]
    for pasted in [{"metadata": f"team: blue: {name}"}, {"metadata": f'{{"team": "blue: {name}"}}'}]:
        visit(page, server, "invocations", session=f'"ticket {name}",', **pasted)
        page.get_by_role("link", name="Try without the quotes").click()
        expect(ids(page)).to_have_text([id])


def test_focus_scroll_and_the_other_filters_are_kept(page, server):
    session = new_id()
    made = [call(server, session_id=session).json()["id"] for _ in range(30)]
    visit(page, server, "invocations", status="active")
    page.get_by_label("Status").press("ArrowDown")
    expect(ids(page).first).to_have_text(made[-1])
    expect(page.get_by_label("Status")).to_be_focused()
    page.get_by_label("Parent").fill("nonsense")
    page.keyboard.press("Tab")
    expect(page.get_by_role("alert")).to_contain_text("parent_id")
    expect(page.get_by_label("Tag")).to_be_focused()
    page.go_back()
    page.get_by_role("link", name=session).first.click()
    expect(page.get_by_label("Session")).to_have_value(session)
    expect(page.get_by_label("Status")).to_have_value("completed")

    opened = page.get_by_role("link", name=made[5][:8])
    opened.scroll_into_view_if_needed()
    place = opened.bounding_box()
    opened.click()
    expect(page.locator("h1")).to_contain_text(made[5])
    call(server, session_id=session)
    page.go_back()
    expect(page.get_by_role("button", name="Show 1 new")).to_be_attached()
    expect(opened).to_be_focused()
    assert opened.bounding_box() == place


def test_a_session_can_be_read_on_a_tablet(page, server):
    session = f"ticket-{new_id()}"
    call(server, session_id=session)
    page.set_viewport_size({"width": 768, "height": 900})
    visit(page, server, "invocations", session=session)
    expect(page.locator("td.session")).to_have_text(session)
    for box in page.locator("main, th:visible, td:visible, td a:visible").all():
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight + 1")
