"""The console's list of invocations and its page for one, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import HTML, copied, press, replay, send, visit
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
