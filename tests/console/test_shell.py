"""What all of the console's pages share, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.console.pages import APP, press, visit
from tests.support.calls import call

pytestmark = pytest.mark.slow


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
