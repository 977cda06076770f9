"""The console's pages of agents, schedules and webhook deliveries, and who sees what on them."""

import re

import pytest
from playwright.sync_api import expect

from agentkit.store.overview import COUNTED, SCHEDULES_A_PAGE
from tests.console.pages import press, visit, visit_as
from tests.support.calls import API, HANG, QUICK_TAKEOVER, new_id
from tests.support.postgres import connect
from tests.support.receiver import SECRET
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

OPERATOR = "the operator's token"
YEARLY = {"cron": "0 0 1 1 *"}


@pytest.fixture(scope="module")
def office(shared_serve, shared_receiver):
    webhooks = {"webhook_urls": shared_receiver.url, "webhook_secret": SECRET}
    return shared_serve("tests.console.office:app", console=True, schedules=True, operator_token=OPERATOR, **webhooks)


@pytest.fixture
def dev(serve, shared_receiver):
    return serve("tests.console.office:app", dev=True, webhook_urls=shared_receiver.url, webhook_secret=SECRET)


def ask(server, token, method, path, **options):
    reply = server.http.request(method, path, headers={"Authorization": f"Bearer {token}"}, **options)
    assert reply.is_success, reply.text
    return reply.json() if reply.content else None


def start(server, token, input="hi", **fields):
    return ask(server, token, "POST", API, json={"id": new_id(), "input": input, "background": True, **fields})["id"]


def agents_of(server, token):
    return {agent["name"]: agent for agent in ask(server, token, "GET", "/console/api/agents")["agents"]}


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_callers_see_public_agents_and_their_own_work_and_an_operator_sees_all(page, office, shared_url):
    first = start(office, "ann", HANG, agent="reader")
    wait_until(lambda: ask(office, "ann", "GET", f"{API}/{first}")["status"] == "active")
    for owner in ("ann", "bob", "bob"):
        start(office, owner, HANG, agent="reader")
    with connect(shared_url) as db:
        db.execute("select submit(gen_random_uuid(), '1', owner => 'bob', agent => 'misspelt')")
    visit_as(page, office, "bob", "agents")
    expect(row(page, "reader").locator("td")).to_have_text(["reader", "1", "0", "2", "1", "1"])
    expect(page.locator("tbody b")).to_have_text(["default", "reader"])

    visit_as(page, office, OPERATOR, "agents")
    expect(row(page, "reader").locator("td")).to_have_text(["reader", "1", "1", "3", "1", "1"])
    expect(row(page, "audit")).to_contain_text("Private")
    expect(row(page, "misspelt")).to_contain_text("Its invocations cannot start")
    backlog = row(page, "reader").locator("[data-heading=Backlog] a")
    row(page, "reader").get_by_role("link", name="reader").focus()
    ask(office, "ann", "POST", f"{API}/{first}/cancel")
    expect(backlog).to_have_text("2")
    expect(page.get_by_role("link", name="reader")).to_be_focused()
    backlog.click()
    expect(page.locator("tbody .badge")).to_have_text(["queued", "queued"])


def test_under_dev_private_agents_are_shown_with_the_caller_s_own_work(dev):
    start(dev, "ann", HANG)
    agents = wait_until(lambda: (found := agents_of(dev, "ann"))[""]["active"] and found)
    assert list(agents) == ["", "audit", "reader"]
    assert agents_of(dev, "bob")[""]["active"] == 0


def test_a_flood_is_counted_only_so_far_and_hides_no_other_backlog(page, serve, db):
    server = serve("tests.console.office:app", console=True, operator_token=OPERATOR, concurrency=0)
    db.execute(
        """insert into _queue (key, position, state, priority, owner, agent)
           select n, n, 'ready', 0, 'flooder', '' from generate_series(1000, 1000 + %s::int) n""",
        [COUNTED],
    )
    start(server, "ann", agent="reader")
    for token, counts in [("flooder", ["at least 10,000", "at least 0"]), ("ann", ["0", "1"])]:
        visit_as(page, server, token, "agents")
        expect(page.locator("[data-heading=Backlog]")).to_have_text(counts)
    visit_as(page, server, OPERATOR, "agents")
    expect(page.locator("[data-heading=Backlog]")).to_have_text(["at least 10,000", "0", "1"])


def test_schedules_show_their_ticks_and_lead_to_their_runs(page, office):
    ask(office, "ann", "PUT", "/api/schedules/<b>tick", json={"cron": "* * * * * *", "input": HANG})
    ask(office, "bob", "PUT", "/api/schedules/bob's", json=YEARLY)
    visit_as(page, office, "ann", "schedules")
    expect(page.locator("tbody b")).to_have_text(["<b>tick"])
    expect(row(page, "tick").locator(".badge")).to_have_text("active")
    expect(row(page, "tick")).to_contain_text("skipped while the last one runs")
    page.locator("[data-heading='Last tick'] a").click()
    expect(page.locator("h1 .badge")).to_have_text("active")

    visit_as(page, office, OPERATOR, "schedules")
    expect(page.locator("tbody b")).to_have_text(["new year", "<b>tick", "bob's"])
    expect(row(page, "new year")).to_contain_text("In code")
    expect(row(page, "new year").locator("time")).to_have_attribute("datetime", re.compile("-12-31T23:00:00"))
    page.get_by_role("link", name="<b>tick").click()
    expect(page.locator("tbody .badge")).to_have_text(["active"])


def test_many_schedules_come_in_pages(page, dev):
    for owner, number in [*(("ann", number) for number in range(SCHEDULES_A_PAGE)), ("bob", 0)]:
        ask(dev, owner, "PUT", f"/api/schedules/{number:03}", json=YEARLY)
    visit_as(page, dev, "ann", "schedules")
    expect(page.locator("tbody tr")).to_have_count(SCHEDULES_A_PAGE)
    expect(row(page, "new year").get_by_role("link")).to_have_count(0)  # its runs are not Ann's
    page.get_by_role("link", name="More").click()
    expect(page.locator("tbody b")).to_have_text(["099"])


def test_pages_name_the_setting_that_is_off_and_a_caller_gains_no_reach(page, serve):
    server = serve("tests.console.office:local", console=True, operator_token=OPERATOR)
    for place, variable in [("schedules", "AGENTKIT_SCHEDULES"), ("webhooks", "AGENTKIT_WEBHOOK_URLS")]:
        visit(page, server, place)
        expect(page.locator(".notice")).to_contain_text(variable)
    visit_as(page, server, OPERATOR, "schedules")
    expect(page.locator("tbody b")).to_have_text(["new year"])
    assert server.http.get("/console/api/schedules").json()["schedules"] == []
    assert "audit" not in server.http.get("/console/api/agents").text


def test_private_routes_need_a_caller_and_stay_out_of_the_openapi_document(office):
    for name in ("me", "pulse", "agents", "schedules"):
        assert office.http.get(f"/console/api/{name}").status_code == 401
    as_ann = {"Authorization": "Bearer ann"}
    assert office.http.get("/console/api/schedules?from_name=%00", headers=as_ann).status_code == 422
    paths = ask(office, "ann", "GET", "/schema/openapi.json")["paths"]
    assert [path for path in paths if "console" in path or path == "/"] == []


def test_a_failed_delivery_shows_why_and_is_sent_again_once(page, office, shared_receiver):
    shared_receiver.statuses["/gone"] = [410, 410]
    id = start(office, "ann", webhook=f"{shared_receiver.url}/gone")
    failed = {"agent": "agentkit.webhook", "status": "failed"}
    wait_until(lambda: ask(office, "ann", "GET", API, params=failed)["invocations"])
    visit_as(page, office, "bob", "webhooks")
    expect(page.get_by_text("No delivery has failed")).to_be_visible()

    visit_as(page, office, OPERATOR, "webhooks")
    expect(row(page, "/gone")).to_contain_text("The receiver answered 410")
    page.get_by_role("button", name="Retry").dblclick()
    expect(row(page, "/gone").locator(".badge")).to_have_text("failed")
    assert len(shared_receiver.posts_for(id)) == 2
    press(page, "Retry")
    expect(row(page, "/gone").locator(".badge")).to_have_text("completed")
    press(page, "Refresh")
    expect(row(page, "/gone").locator(".badge")).to_have_text(["completed", "completed"])
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    page.get_by_role("link", name=id[:8]).first.click()
    expect(page.locator("h1 .badge")).to_have_text("completed")


def test_a_delivery_that_is_still_tried_or_has_run_out_of_time_shows_its_last_failure(
    page, office, shared_receiver, shared_url
):
    shared_receiver.statuses["/down"] = [500] * 100
    start(office, "flooder", webhook=f"{shared_receiver.url}/down")
    with connect(shared_url) as db:
        mine = "key in (select key from _invocations where owner = 'flooder' and agent = 'agentkit.webhook')"
        postpone = f"update _queue set wake_at = now() + interval '1 hour' where state = 'waiting' and {mine}"
        wait_until(lambda: db.execute(postpone).rowcount)
        visit_as(page, office, "flooder", "webhooks", view="trying")
        expect(row(page, "/down")).to_contain_text("The receiver answered 500.")
        expect(page.locator("[data-heading='Next try'] time")).to_be_visible()
        db.execute(f"update _queue set deadline = now() where {mine}")
    failed = {"agent": "agentkit.webhook", "status": "failed"}
    wait_until(lambda: ask(office, "flooder", "GET", API, params=failed)["invocations"])
    page.get_by_role("link", name="Failed").click()
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    expect(row(page, "/down")).to_contain_text("The receiver answered 500.")


def test_a_delivery_whose_try_was_cut_short_does_not_hold_up_the_others(page, serve, shared_receiver, db):
    settings = {"console": True, "webhook_urls": shared_receiver.url, "webhook_secret": SECRET}
    first = serve("tests.console.office:app", **settings, **QUICK_TAKEOVER)
    shared_receiver.statuses |= {"/older": [500] * 100, "/slow": [503] * 100}
    postpone = "update _queue set wake_at = now() + interval '1 hour' where state = 'waiting'"
    start(first, "ann", webhook=f"{shared_receiver.url}/older")
    wait_until(lambda: db.execute(postpone).rowcount)
    id = start(first, "ann", webhook=f"{shared_receiver.url}/slow")
    wait_until(lambda: shared_receiver.posts_for(id))
    first.kill()
    shared_receiver.released.set()
    second = serve("tests.console.office:app", **settings)
    wait_until(lambda: db.execute(postpone).rowcount == 2)
    visit_as(page, second, "ann", "webhooks", view="trying")
    reasons = ["The receiver answered 503.", "The receiver answered 500."]
    expect(page.locator("[data-heading=Reason]")).to_contain_text(reasons)
