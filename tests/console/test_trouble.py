"""The console while the server, the database or the browser's connections let it down."""

import signal
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.console.pages import ANSWER, APP, answers, press, send, visit
from tests.support.calls import API, HANG, call, new_id, submit, wait_for

pytestmark = pytest.mark.slow

# Playwright keeps every tab visible. The walk through Firefox hides a real one.
SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def banner(page):
    return page.locator("#offline")


def test_a_hidden_tab_asks_for_nothing_and_catches_up(page, server, gate, wait_until):
    page.clock.install()
    unfinished = set()
    page.on("request", lambda request: unfinished.add(request))
    for end in ("requestfinished", "requestfailed"):
        page.on(end, lambda request: unfinished.discard(request))
    page.goto(f"{server.url}/console/#/chat?{urlencode({'session': gate})}")
    send(page, "Where is my order?")
    expect(answers(page)).to_have_text(["Order 1042"])
    page.evaluate(SET_HIDDEN, True)
    wait_until(lambda: page.evaluate("document.hidden") and not unfinished)
    gate.touch()
    wait_for(server, server.http.get(API, params={"session_id": gate}).json()["invocations"][0]["id"])
    page.clock.run_for(20_000)  # whatever was under way ends
    page.evaluate("() => { const real = fetch; asked = 0; fetch = (...all) => (asked++, real(...all)); }")
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == 0
    expect(answers(page)).to_have_text(["Order 1042"])
    page.evaluate(SET_HIDDEN, False)
    expect(answers(page)).to_have_text([ANSWER])


@pytest.mark.timeout(300)  # a busy machine is slow to run seven windows
def test_more_visible_windows_than_connections_all_work(page, server):
    ids = [submit(server, HANG) for _ in range(7)]
    windows = [page, *(page.context.new_page() for _ in ids[1:])]
    for window, id in zip(windows, ids, strict=True):
        visit(window, server, f"invocations/{id}")
        expect(window.get_by_text("run.started").first).to_be_visible()
    press(windows[0], "Cancel")
    expect(windows[0].get_by_text("run.cancelled").first).to_be_visible()
    for id in ids[1:]:
        server.http.post(f"{API}/{id}/cancel")
    for window in windows:
        expect(window.get_by_text("run.cancelled").first).to_be_visible()


def test_a_frozen_server_is_named_and_a_cancel_stays_pending_until_it_thaws(page, serve):
    server = serve(APP, console=True)
    id = submit(server, HANG)
    page.clock.install()
    visit(page, server, f"invocations/{id}")
    expect(page.locator("h1 .badge")).to_have_text("active")
    server.signal(signal.SIGSTOP)
    with page.expect_request("**/cancel"):
        press(page, "Cancel")
    page.clock.fast_forward(10_000)
    expect(banner(page)).to_contain_text("The server is not answering: a request has timed out")
    expect(page.get_by_role("button", name="Cancelling")).to_be_visible()
    server.signal(signal.SIGCONT)
    expect(page.locator("h1 .badge")).to_have_text("cancelled")
    expect(banner(page)).to_be_hidden()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 500, "json": {"error": {"message": "It broke."}}}, "The server replied 500. It broke."),
        ({"status": 502, "body": "<h1>Bad Gateway</h1>"}, "its proxy replied 502"),
        ({"status": 200, "body": "<h1>Please sign in</h1>"}, "Something else, such as a proxy, answered"),
    ],
)
def test_a_passing_error_is_named_and_leaves_the_page_as_it_is(page, server, reply, cause):
    session = new_id()
    call(server, session_id=session)
    visit(page, server, "invocations", session=session)
    expect(page.locator("tbody .badge")).to_have_text(["completed"])
    page.route(f"**{API}?*", lambda route: route.fulfill(**reply))
    expect(banner(page)).to_contain_text(cause)
    expect(page.locator("tbody .badge")).to_have_text(["completed"])
    page.unroute(f"**{API}?*")
    expect(banner(page)).to_be_hidden()


def test_postgres_is_blamed_when_it_is_down_even_on_a_page_that_only_listens(page, serve, own_postgres):
    server = serve(APP, own_postgres.create_database(), dev=True)
    page.clock.install()
    visit(page, server, session=new_id())
    send(page, "one")
    expect(answers(page)).to_have_text(["one"])
    own_postgres.crash()
    page.clock.fast_forward(5000)
    expect(banner(page)).to_contain_text("The database is unavailable.")
    send(page, "two")
    own_postgres.start()
    expect(answers(page)).to_have_text(["one", "two"])
    expect(banner(page)).to_be_hidden()


def test_a_refusal_does_not_take_away_what_a_page_shows(page, server):
    visit(page, server, "agents")
    expect(page.locator("tbody b")).to_have_text(["default"])
    refusal = {"error": {"code": "FORBIDDEN", "message": "Not any more."}}
    page.route("**/console/api/agents", lambda route: route.fulfill(status=403, json=refusal))
    expect(page.get_by_role("alert")).to_have_text("FORBIDDEN Not any more.")
    expect(page.locator("tbody b")).to_have_text(["default"])
