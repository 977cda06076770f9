import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.pages import APP, LIMIT

# The first has no windows to draw, and so takes much less processor time.
CHROMIUMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, CHROMIUMS)), None)
    assert program, "the console's tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        # No name resolves, so the browser reaches nothing but loopback.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--no-proxy-server", only_loopback]
        )


@pytest.fixture
def page(browser):
    """Fails its test if a script raised, or the content security policy had to step in."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        assert faults == []


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP, console=True, max_payload_bytes=LIMIT)


@pytest.fixture
def gate(tmp_path):
    """The agent's answer about an order waits for the file that its session is named after."""
    return tmp_path / "gate"
