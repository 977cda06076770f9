"""What a person does on the console's pages."""

import subprocess
from urllib.parse import urlencode

from tests.support.waiting import wait_until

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
# Takes an owner and the id of the parent.
MANY_CHILDREN = """
    with children as (
        insert into _invocations (key, id, priority, owner, metadata, input, parent_id)
        select nextval('_serial'), gen_random_uuid(), 0, %s, '{}', '1', %s from generate_series(1, 10001)
        returning key
    )
    insert into _results (key, event_id, attempt, http_status, status) select key, 1, 0, 409, 'cancelled' from children
"""


def visit(page, server, place="chat", **parameters):
    page.goto(f"{server.url}/console#/{place}?{urlencode(parameters)}")


def visit_as(page, server, token, place, **parameters):
    page.goto(f"{server.url}/console/icon.svg")
    page.evaluate("token => sessionStorage.setItem('token', token)", token)
    visit(page, server, place, **parameters)


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name).click()


def answers(page):
    return page.locator(".message.assistant > p")


def copied(page, name):
    page.evaluate("navigator.clipboard.writeText('')")
    press(page, name)
    return wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))


def replay(page):
    return subprocess.check_output(copied(page, "Copy as curl") + " -s --noproxy '*'", shell=True, text=True)
