"""What all of the console's pages share, in a real browser."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.console.nginx import PREFIX, behind_nginx, listens
from tests.console.pages import ANSWER, APP, SIGHTS, answers, press, send, visit
from tests.support.calls import API, call, new_id
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_nothing_overflows_a_narrow_screen_and_the_theme_is_kept(page, server):
    id = call(server, "x" * 300, session_id="y" * 300).json()["id"]
    page.set_viewport_size({"width": 360, "height": 640})
    for place, last in [("chat", ".turn"), ("invocations", "td"), (f"invocations/{id}", ".rows b"), ("agents", "td")]:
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
    server = serve(APP)
    assert [server.http.get(path).status_code for path in ("/", "/console/", "/console/api/me")] == [404] * 3


def sign_in(page, pasted):
    page.get_by_label("API token").fill(pasted)
    press(page, "Continue")


def test_a_token_is_taken_as_it_is_pasted_until_one_signs_out(page, serve):
    server = serve(APP, console=True, api_token="s3cret", operator_token="'quoted'")
    visit(page, server, "agents")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("AGENTKIT_API_TOKEN.*AGENTKIT_OPERATOR_TOKEN"))
    sign_in(page, "s3c…")
    expect(page.get_by_role("alert")).to_contain_text("only ASCII")
    for pasted, who in [
        ("  Bearer  s3cret\u200b ", "Signed in"),
        ('-H "Authorization: bearer s3cret"', "Signed in"),
        ("export AGENTKIT_API_TOKEN='s3cret'", "Signed in"),
        ("'quoted'", "Operator"),
    ]:
        sign_in(page, pasted)
        expect(page.locator("tbody b")).to_have_text(["default"])
        press(page, who)
        with page.expect_navigation():
            press(page, "Sign out")
        expect(page.get_by_role("dialog")).to_contain_text("This server wants to know who you are")
        assert page.evaluate("sessionStorage.length") == 0


def test_one_can_become_the_operator_of_a_server_that_asks_for_no_token(page, serve):
    visit(page, serve(APP, console=True, operator_token="boss"), "agents")
    expect(page.get_by_text("The counts are of your own invocations")).to_be_visible()
    press(page, "Sign in")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("It is not this server's operator_token")
    sign_in(page, "boss")
    expect(page.get_by_text("The counts are of all owners' invocations")).to_be_visible()
    press(page, "Operator")
    press(page, "Sign out")
    expect(page.get_by_text("The counts are of your own invocations")).to_be_visible()


def test_keys_keep_their_order_and_numbers_their_digits(page, server):
    stored = '{"b": 1, "2024": {"9": [{"2":0, "1":0}], "__proto__": 1e-07}, "10": 12345678901234567, "s": ",\\"1\\":"}'
    id = new_id()
    server.http.post(API, content=f'{{"id": "{id}", "input": {stored}}}', headers={"content-type": "application/json"})
    visit(page, server, f"invocations/{id}")
    expect(page.locator("pre").first).to_contain_text("2024")
    assert "".join(page.locator("pre").first.inner_text().split()) == stored.replace(" ", "")


def test_every_page_is_reached_on_a_narrow_screen(page, server):
    page.set_viewport_size({"width": 375, "height": 640})
    visit(page, server, "agents")
    for name in page.locator("#pages a").all_text_contents():
        press(page, "Pages")
        page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
        expect(page).to_have_title(f"{name} · AgentKit console")
        expect(page.locator("#pages")).to_be_hidden()
        assert page.locator("body > header").evaluate("box => box.scrollWidth <= box.clientWidth")
    press(page, "Pages")
    page.keyboard.press("Escape")
    expect(page.locator("#pages")).to_be_hidden()


def test_the_bare_address_leads_to_the_console_unless_the_program_has_a_page_there(page, serve):
    with_home, mounted = (
        serve(f"tests.console.office:{name}", console=True, wait=False) for name in ("with_home", "mounted")
    )
    with_home.wait_ready()
    assert with_home.http.get("/").text == "Our own page"
    wait_until(lambda: listens(mounted.port))
    for path in ("/agent", "/agent/"):
        page.goto(mounted.url + path)
        page.get_by_role("link", name="Agents").click()
        expect(page.locator("tbody b")).to_have_text(["default", "reader"])


def test_every_page_works_behind_a_proxy_with_a_path_prefix(page, serve, tmp_path, gate):
    address = behind_nginx(serve, serve("tests.console.office:local", dev=True), tmp_path)
    strays = []
    page.on("request", lambda request: request.url.startswith(address) or strays.append(request.url))
    page.goto(address)
    expect(page).to_have_url(re.compile(f"{PREFIX}/console/"))
    page.goto(f"{address}/console#/chat?{urlencode({'session': gate})}")
    send(page, "Where is my order?")
    expect(answers(page)).to_have_text(["Order 1042"])
    page.get_by_role("link", name="Details").click()
    expect(page.get_by_text("run.started").first).to_be_visible()
    gate.touch()
    expect(page.get_by_text("run.completed").first).to_be_visible()
    page.go_back()
    expect(answers(page)).to_have_text([ANSWER])
    send(page, "refund it")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    for name, text in SIGHTS.items():
        page.locator("#pages").get_by_role("link", name=name).click()
        expect(page.locator("main")).to_contain_text(text)
    assert strays == []
