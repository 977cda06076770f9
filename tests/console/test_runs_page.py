"""An invocation's page under dev, in a real browser."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.console.pages import MANY_CHILDREN, press, visit
from tests.support.calls import API, HANG, QUICK_TAKEOVER, call, new_id, script, submit, wait_for
from tests.support.postgres import connect
from tests.support.waiting import wait_until
from tests.waiting.scripts import children, code, output

pytestmark = pytest.mark.slow

APP = "tests.console.runs_agent:research"
LAST_SIGN_OF_LIFE = """
    select to_json(greatest(heartbeat_at, (select max(created_at) from _events where attempt = 1))) as time
    from _history a join _workers w on w.id = a.worker where attempt = 1
"""


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP, dev=True)


def open_new(page, server, input, agent="scripted", **fields):
    id = submit(server, input, agent=agent, **fields)
    visit(page, server, f"invocations/{id}")
    expect(page.locator("h1")).to_contain_text(id)
    return id


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def status(page):
    return page.locator("h1 .badge")


def lose_the_first_reply(page, pattern):
    """The request arrives, so the page's next try is a repeat."""

    def lose(route):
        route.fetch()
        route.abort()

    page.route(pattern, lose, times=1)


def test_a_research_run_shows_its_steps_and_children_and_takes_its_approval(page, server):
    id = open_new(page, server, {"topic": "owls"}, agent=None)
    expect(section(page, "Waiting for")).to_contain_text("The signal approval, until")
    expect(section(page, "Children (5)").locator(".badge")).to_have_text(["completed"] * 5)
    page.locator("summary", has_text="plan").click()
    expect(section(page, "Steps").locator("pre")).to_contain_text("What is the future of owls?")

    page.get_by_role("link", name="List all").click()
    expect(page.locator("td.id a")).to_have_count(5)
    retried = next(child["id"] for child in children(server, id) if child["attempt"] > 1)
    page.get_by_role("link", name=retried[:8]).click()
    page.get_by_text("Traceback of attempt 1").click()
    expect(section(page, "Failed attempts")).to_contain_text("RateLimited: Too many requests")
    expect(page.locator(".timeline")).to_contain_text("to try again")
    page.get_by_role("link", name=id[:8]).click()

    page.get_by_label("Value").fill("True")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That is not JSON")
    page.get_by_label("Value").fill(" true ")
    page.keyboard.press("Enter")
    expect(section(page, "Output")).to_contain_text("A report on owls")
    expect(page.locator(".steps b")).to_have_text(["plan", "write"])
    expect(page.get_by_role("heading", name="Waiting for")).to_be_hidden()


def test_a_signal_is_sent_once_despite_a_double_click_and_a_lost_reply(page, server):
    id = open_new(page, server, code("return [await context.wait_for('next') for _ in range(2)]"))
    lose_the_first_reply(page, "**/signals")
    page.get_by_label("Value").fill("123456789012345678901")
    page.get_by_role("button", name="Send signal").dblclick()
    expect(page.get_by_text("A signal was stored")).to_be_visible()
    page.get_by_label("Value").press("Enter")
    page.get_by_label("Value").fill('"second"')
    press(page, "Send signal")
    expect(status(page)).to_have_text("completed")
    assert output(server, id) == [123456789012345678901, "second"]


def test_the_list_filters_by_agent_and_by_waiting(page, server):
    tag = {"batch": new_id()}
    sleeper = submit(server, code("await context.sleep('nap', 3600)"), agent="scripted", metadata=tag)
    other = call(server, "assert", agent="faulty", metadata=tag).json()["id"]
    visit(page, server, "invocations", metadata=f"batch:{tag['batch']}")
    page.get_by_label("Agent").select_option("faulty")
    expect(page.locator("td.id a")).to_have_text([other])
    page.get_by_label("Agent").select_option("Any")
    page.get_by_label("Waiting").select_option("yes")
    expect(page.locator("td.id a")).to_have_text([sleeper])
    page.locator("td.id a").click()
    expect(section(page, "Waiting for")).to_contain_text("The end of the sleep nap, at")


def test_a_cancel_shows_as_pending_and_a_retry_starts_one_invocation(page, server):
    session = new_id()
    old = open_new(page, server, {"do": [*code("await context.step('a', int)")["do"], *HANG["do"]]}, session_id=session)
    expect(page.locator(".steps b")).to_have_text(["a"])
    page.route("**/cancel", lambda route: route.abort())
    press(page, "Cancel")
    expect(page.get_by_role("button", name="Cancelling…")).to_be_disabled()
    expect(status(page)).to_have_text("active")
    page.unroute("**/cancel")
    expect(status(page)).to_have_text("cancelled")

    lose_the_first_reply(page, f"**{API}")
    page.get_by_role("button", name="Retry").dblclick()
    expect(page.locator("dl")).to_contain_text(f"Retry of{old[:8]}")
    new, _ = server.http.get(API, params={"session_id": session}).json()["invocations"]
    expect(page.locator("h1")).to_have_text(f"{new['id']}active")
    expect(page.locator(".steps")).to_contain_text("an earlier try")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="task groups need Python 3.11")
def test_a_task_group_s_failure_shows_each_traceback_with_libraries_dimmed(page, server):
    open_new(page, server, "pear", agent="faulty")
    for text in ['return {"apple": 3}[item]', "KeyError: 'pear'", "the warehouse does not know pear"]:
        expect(page.locator(".traceback")).to_contain_text(text)
        expect(page.locator(".library", has_text=text)).to_have_count(0)
    expect(page.locator(".library", has_text="taskgroups.py")).to_have_count(1)


def test_a_long_message_is_wrapped_in_its_traceback(page, server):
    open_new(page, server, script(("fail", "The model refused. " * 200)))
    expect(page.locator(".traceback")).to_contain_text("RuntimeError: The model refused.")
    width = "box => { const end = new Range(); end.selectNode(box.lastChild); return end.getClientRects()[0].width }"
    assert 0 < page.locator(".traceback").evaluate(width) < page.viewport_size["width"]


def test_usage_and_many_steps_and_children_stay_short(page, server):
    use = "from agentkit.chat import Reply\nawait Reply(context).usage('small', 1000, 10)"
    body = f"""{use}
await asyncio.gather(*(context.step(f"step {{n}}", int) for n in range(60)))
for child in [await context.spawn(str(n), {code(use)!r}, agent="scripted") for n in range(12)]:
    await child.result()"""
    open_new(page, server, code(body))
    expect(section(page, "Usage").locator("tr.total td")).to_have_text(["In all", "13", "13,000", "0", "130", "0"])
    expect(section(page, "Children (the newest 10 of 12)").locator("td.id")).to_have_count(10)
    expect(section(page, "Steps (60)").locator("details")).to_have_count(50)
    press(page, "Later")
    expect(section(page, "Steps (60)").locator("details")).to_have_count(10)


def test_a_run_with_very_many_children_is_read_seldom_and_its_end_shows_at_once(page, server, shared_url):
    id, readings = submit(server, HANG, agent="scripted"), []
    with connect(shared_url) as db:
        db.execute(MANY_CHILDREN, ["", id])
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.on("request", lambda request: request.url.endswith("/summary") and readings.append(request))
    visit(page, server, f"invocations/{id}")
    expect(section(page, "Children (the newest 10 of 10,001)").locator("td.id")).to_have_count(10)
    expect(section(page, "Usage")).to_contain_text("This is only a part")
    page.clock.run_for(900)
    page.evaluate("fetch('api/pulse').then((reply) => reply.status)")  # any reading that was due has begun by now
    server.http.post(f"{API}/{id}/cancel")
    expect(status(page)).to_have_text("cancelled")
    assert len(readings) == 2


def test_many_attempts_make_a_short_timeline(page, server):
    open_new(page, server, script(("fail", "again")), agent="stubborn")
    expect(status(page)).to_have_text("failed")
    attempts = page.locator(".timeline b", has_text="Attempt")
    expect(attempts).to_have_text(["Attempt 1", "Attempts 2 to 4", *(f"Attempt {n}" for n in range(5, 13))])
    expect(page.locator(".traceback:visible")).to_have_count(1)


def test_the_events_follow_a_live_end_until_the_reader_scrolls_up(page, server, shared_url, tmp_path):
    gates = [tmp_path / name for name in "abc"]
    id = open_new(
        page, server, script(*(step for gate in gates for step in [("gate", gate), ("flood", 100)]), *HANG["do"])
    )
    events = page.get_by_role("listbox")
    events.scroll_into_view_if_needed()
    gates[0].touch()
    expect(page.locator("#event-101")).to_be_attached()
    events.hover()
    page.mouse.wheel(0, -5000)
    expect(page.locator("#event-1")).to_be_in_viewport()
    gates[1].touch()
    expect(page.get_by_text("Events (201)")).to_be_visible()
    expect(page.locator("#event-1")).to_be_in_viewport()
    press(page, "Go to the end")
    gates[2].touch()
    expect(page.locator("#event-301")).to_be_in_viewport()
    with connect(shared_url) as db:
        query = "select to_json(created_at) as time from events where invocation_id = %s and id = 301"
        expect(page.locator("#event-301 time")).to_have_attribute(
            "datetime", db.execute(query, [id]).fetchone()["time"]
        )


def test_ten_thousand_events_make_few_elements(page, server):
    open_new(page, server, script(("flood", 10_000)))
    expect(page.get_by_text("Events (10,002)")).to_be_visible()
    page.get_by_role("listbox").press("End")
    expect(page.get_by_role("option", selected=True)).to_contain_text("10002run.completed")
    assert page.locator("*").count() < 400


def test_a_large_output_is_laid_out_only_where_it_is_read_and_can_be_copied_and_saved(page, server):
    id = open_new(page, server, code("return 'é😀' * 400_000 + 'the end'"))
    whole, card = json.dumps(output(server, id), ensure_ascii=False), section(page, "Output")
    card.get_by_role("button", name="Show all").click()
    assert card.locator("pre").text_content() == whole
    expect(card.locator(".piece").last).to_have_css("content-visibility", "auto")
    card.locator(".piece").last.scroll_into_view_if_needed()
    expect(card.locator(".piece", has_text="the end")).to_be_in_viewport()
    card.get_by_role("button", name="Copy").click()
    wait_until(lambda: page.evaluate("navigator.clipboard.readText()") == whole)
    with page.expect_download() as download:
        card.get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == whole


def test_a_dead_worker_s_silence_is_not_shown_as_running(page, serve, db):
    watcher = serve(APP, dev=True, concurrency=0, stale_after=600)
    worker = serve(APP, heartbeat_interval=0.25, stale_after=2)
    id = open_new(page, watcher, script(*HANG["do"], again=[]))
    wait_for(watcher, id, "active")
    worker.kill()
    expect(page.get_by_text("Silence", exact=True)).to_be_visible()
    serve(APP, **QUICK_TAKEOVER)
    expect(page.locator(".timeline :is(b, i)")).to_have_text(
        ["Queued", "Attempt 1", "Silence", "Takeover", "Attempt 2"]
    )
    [silence] = watcher.http.get(f"/console/api/invocations/{id}/summary").json()["silences"]
    assert silence["since"] == db.execute(LAST_SIGN_OF_LIFE).fetchone()["time"]


def test_a_crash_that_ends_a_run_is_followed_by_no_takeover(page, serve):
    worker = serve("tests.support.agent:unrecoverable", **QUICK_TAKEOVER)
    id = submit(worker, HANG)
    wait_for(worker, id, "active", "failed")
    worker.kill()
    visit(page, serve("tests.support.agent:unrecoverable", dev=True), f"invocations/{id}")
    expect(status(page)).to_have_text("failed")
    expect(page.locator(".timeline :is(b, i)")).to_have_text(["Queued", "Attempt 1", "Silence"])
