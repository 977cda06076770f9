"""What a person does on the console's pages."""

import subprocess
from urllib.parse import urlencode

from playwright.sync_api import expect

APP = "tests.console.agent:app"
LIMIT = 300_000
ANSWER = "Order 1042 has shipped, and is due on Thursday."
HTML = "<img src=x onerror=alert(1)><script>alert(1)</script>'\"</pre><marquee>é $(false)"
# What each page beside the chat shows of `office.local` under dev, once it has been asked about an order and a refund.
SIGHTS = {
    "Invocations": "/gate",
    "Approvals": "18.50 EUR",
    "Agents": "reader",
    "Schedules": "new year",
    "Webhooks": "No delivery has failed",
}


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
