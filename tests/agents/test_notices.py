"""on_finish and webhooks."""

import json

import pytest

from agentkit.config.webhook_urls import allowed_url
from agentkit.errors import SetupError
from agentkit.settings import Settings
from tests.support.calls import API, HANG, QUICK_TAKEOVER, call, events, get, new_id, script, submit, wait_for
from tests.support.ports import free_port
from tests.support.receiver import SECRET
from tests.support.waiting import wait_until

REPORTING = "tests.agents.apps:reporting"


@pytest.fixture
def sending(serve, receiver):
    return lambda **settings: serve(**{"webhook_urls": receiver.url, "webhook_secret": SECRET, **settings})


def reports(folder):
    lines = (folder / "reports").read_text().splitlines() if (folder / "reports").exists() else []
    return {report["id"]: report for report in map(json.loads, lines)}


def delivery_of(server, id):
    params = {"agent": "agentkit.webhook", "metadata": f"invocation_id:{id}"}
    return wait_until(lambda: server.http.get(API, params=params).json()["invocations"])[0]["id"]


def end_in_every_way(server, **fields):
    ids = [submit(server, input, **fields) for input in ("é\ud800", script(("fail", "no")), HANG)]
    server.http.post(f"{API}/{ids[-1]}/cancel")
    return [*ids, submit(server, HANG, timeout=0.05, **fields)]


def test_on_finish_follows_every_end_and_stays_out_of_the_callers_sight(serve, db, tmp_path):
    server = serve(REPORTING, cwd=tmp_path)
    server.http.headers["x-owner"] = "ann"
    ids = end_in_every_way(server)

    wait_until(lambda: len(reports(tmp_path)) == 4)
    done, failed, cancelled, late = (reports(tmp_path)[id] for id in ids)
    assert (done["input"], done["output"]["result"], done["owner"]) == ("é\ud800", {"echo": "é\ud800"}, "ann")
    assert (failed["status"], cancelled["status"], late["error"]["code"]) == ("failed", "cancelled", "TIMEOUT")
    notice = db.execute("select id from invocations where agent = 'agentkit.on_finish'").fetchone()["id"]
    assert [each["id"] for each in server.http.get(API).json()["invocations"]] == ids[::-1]
    assert server.http.get(API, params={"agent": "agentkit.on_finish"}).json()["invocations"] == []
    assert server.http.post(f"{API}/{notice}/cancel").status_code == 404


@pytest.mark.slow
@pytest.mark.parametrize("then", ["die", "fail"])
def test_on_finish_runs_again_after_a_crash_or_an_exception(serve, tmp_path, then):
    serve.several(2, app=REPORTING, cwd=tmp_path, **QUICK_TAKEOVER)
    id = submit(serve(REPORTING, concurrency=0), metadata={"then": then})

    wait_until(lambda: id in reports(tmp_path))


def test_every_end_is_posted_and_signed(sending, receiver):
    server = sending()
    ids = end_in_every_way(server, webhook=f"{receiver.url}/hook?token=1")

    for id in ids:
        (post,) = wait_until(lambda id=id: receiver.posts_for(id))
        ended = get(server, id)
        assert post.body == {"type": "invocation.finished", "timestamp": ended["finished_at"], "data": ended}
        assert (post.path, post.headers["webhook-id"]) == ("/hook?token=1", delivery_of(server, id))


def test_a_failed_post_is_tried_again_and_a_redirect_is_not_followed(sending, receiver):
    server = sending()
    receiver.statuses["/hook"] = [307]
    delivery = delivery_of(server, submit(server, webhook=f"{receiver.url}/hook"))

    assert wait_for(server, delivery)["output"] == {"status": 204}
    assert [(post.path, post.headers["webhook-id"]) for post in receiver.posts] == [("/hook", delivery)] * 2
    reasons = [event.data["reason"] for event in events(server, delivery) if event.type == "webhook.failed"]
    assert reasons == ["The receiver answered 307."]


@pytest.mark.parametrize(("status", "code"), [(500, "TIMEOUT"), (410, "WEBHOOK_GONE")])
def test_a_delivery_that_was_given_up_can_be_seen_and_sent_again(sending, receiver, db, status, code):
    server = sending()
    receiver.statuses["/hook"] = [status] * 100
    id = submit(server, webhook=f"{receiver.url}/hook")
    wait_until(lambda: receiver.posts)
    if status == 500:
        db.execute("update _queue set deadline = deadline - interval '1 day'")
    failed = wait_for(server, delivery_of(server, id))
    assert failed["error"]["code"] == code

    receiver.statuses.clear()
    assert call(server, None, retry_of=failed["id"]).json()["output"] == {"status": 204}
    assert (receiver.posts[-1].headers["webhook-id"], receiver.posts[-1].body) == (failed["id"], receiver.posts[0].body)


def test_a_slow_or_dead_receiver_delays_nobody_else(sending, receiver):
    dead = f"http://127.0.0.1:{free_port()}"
    server = sending(concurrency=1, webhook_urls=f"{receiver.url}, {dead}")
    for url in [f"{receiver.url}/slow"] * 20 + [dead] * 3:
        assert call(server, webhook=url).status_code == 200
    wait_until(lambda: len(receiver.posts) == 16)

    id = call(server, webhook=f"{receiver.url}/hook").json()["id"]

    assert wait_for(server, delivery_of(server, id))["attempt"] == 1
    assert len(receiver.posts) == 17
    receiver.released.set()
    wait_until(lambda: len(receiver.posts) == 21)


def test_a_post_that_a_crash_cut_short_is_made_again(sending, receiver):
    first = sending(**QUICK_TAKEOVER)
    id = submit(first, webhook=f"{receiver.url}/slow")
    wait_until(lambda: receiver.posts)

    first.kill()
    sending(**QUICK_TAKEOVER)

    wait_until(lambda: len(receiver.posts_for(id)) == 2)


def test_a_url_outside_the_prefixes_is_never_requested_however_it_came_in(sending, receiver, db):
    server, id = sending(webhook_urls=f"{receiver.url}/hooks"), new_id()

    assert "webhook_urls" in call(server, webhook=f"{receiver.url}/admin").json()["detail"]
    db.execute("select submit(%s, '1', webhook => %s)", [id, f"{receiver.url}/admin"])
    assert wait_for(server, delivery_of(server, id))["error"]["code"] == "WEBHOOK_NOT_ALLOWED"
    assert receiver.posts == []


PREFIXES = "https://Example.com:443/hooks/, http://bücher.example"


@pytest.mark.parametrize(
    ("url", "normal"),
    [
        (" HTTPS://EXAMPLE.com/hooks\n", "https://example.com/hooks"),
        ("https://example.com:443/x/../hooks/a?b=1#c", "https://example.com/hooks/a?b=1"),
        ("http://xn--bcher-kva.example:80/any", "http://xn--bcher-kva.example/any"),
    ],
)
def test_a_url_is_compared_in_its_normal_form(url, normal):
    assert allowed_url(url, Settings(webhook_urls=PREFIXES).webhook_urls) == normal


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/hooksmith",
        "https://example.com/hooks/../admin",
        "https://example.com/hooks/%2e%2E/admin",
        "https://example.com/hooks/..%2Fadmin",
        "https://example.com/hooks/..;/admin",
        "https://example.com/hooks\\..\\admin",
        "https://example.com.other.example/hooks",
        "https://example.com@other.example/hooks",
        "https://user@example.com/hooks",
        "https://example.com:8443/hooks",
        "http://example.com/hooks",
        "https://example.com/hooks/" + "x" * 2048,
        "/hooks",
        "",
    ],
    ids=lambda url: url[:50],
)
def test_a_url_that_only_looks_as_if_it_were_under_a_prefix_is_refused(url):
    with pytest.raises(ValueError, match=r"^(must|is not under)"):
        allowed_url(url, Settings(webhook_urls=PREFIXES).webhook_urls)


@pytest.mark.parametrize(
    "setting", [{"webhook_urls": "example.com"}, {"webhook_urls": "https://*.example.com"}, {"webhook_secret": "a b"}]
)
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(SetupError, match=next(iter(setting))):
        Settings(**setting)
