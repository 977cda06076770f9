"""Each question of a hand-written agent is listed until it is answered, which it can be once."""

from concurrent.futures import ThreadPoolExecutor

from tests.conversations.users import SETTINGS, User
from tests.support.calls import call, submit, wait_for
from tests.support.postgres import connect
from tests.support.shared import error_of, python


def open_ids(user, **params):
    return [each["id"] for page in user.pages("/api/interrupts", **params) for each in page["interrupts"]]


def test_questions_are_listed_until_each_is_answered(ann, bob, shared_url):
    asked = ann.say("s", "ask b a")
    ann.say("t", "ask c")
    [first, _] = ann.load("s")["interrupts"]
    assert first.pop("created_at")
    assert first == {
        "id": "b",
        "value": {"question": "About b?"},
        "session_id": "s",
        "invocation_id": asked["id"],
        "agent": None,
        "approver": None,
    }
    assert [each["interrupts"] for each in ann.read("/api/sessions")["sessions"]] == [1, 2]
    assert (open_ids(ann, limit=1), open_ids(ann, session_id="s", limit=1)) == (["b", "a", "c"], ["b", "a"])
    assert open_ids(bob) == []

    assert ann.answer("s", "a", True).status_code == 200
    assert open_ids(ann) == ["b", "c"]
    with connect(shared_url) as db:
        rows = db.execute("select id, value from agentkit_memory.interrupts where owner = %s order by id", [ann.name])
        assert [tuple(row.values()) for row in rows] == [(id, {"question": f"About {id}?"}) for id in "bc"]


def test_of_many_answers_at_once_one_counts(ann):
    ann.say("s", "ask refund")
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: ann.answer("s", "refund", True), range(6)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    assert error_of(ann.answer("s", "refund", False), 409, "STALE_INTERRUPT")


def test_an_id_that_is_asked_again_can_be_answered_again(ann):
    ann.say("s", "ask ok")
    assert [ann.answer("s", "ok", value).status_code for value in ("again", True, True)] == [200, 200, 409]
    ann.say("s", "ask ok")
    assert [ann.answer("s", "ok", True).status_code for _ in range(2)] == [200, 409]


def test_a_refused_answer_leaves_the_question_open(ann):
    ann.say("s", "ask ok")
    assert error_of(ann.answer("s", "ok", "nonsense"), 422, "BAD_ANSWER")
    assert error_of(ann.answer("s", "ok", True, agent="guarded"), 409, "STALE_INTERRUPT")
    assert error_of(ann.answer("s", "made-up", True), 409, "STALE_INTERRUPT")
    assert ann.answer("s", "ok", True).status_code == 200


def test_an_adapters_question_is_no_question_of_another_agent(ann):
    opening = "from agentkit.memory.conversation import Conversation", "talk = await Conversation.open(context, 's')"
    [id] = ann.say("s", python(*opening, "ids = talk.ask({'pay': None})", "talk.save()", "return ids"))["output"]
    assert error_of(ann.answer("s", id, True, agent="guarded"), 409, "STALE_INTERRUPT")


def test_after_a_failure_only_one_retry_gets_the_answer_again(ann):
    ann.say("s", "ask ok")
    failed = ann.answer("s", "ok", "crash").json()
    assert (failed["status"], ann.answer("s", "ok", True).status_code) == ("failed", 409)
    assert [call(ann, None, retry_of=failed["id"]).status_code for _ in range(2)] == [200, 409]


def test_an_answer_is_never_taken_as_steering(ann, tmp_path):
    ann.say("s", "ask ok")
    taker = submit(ann, python(f"await gate('{tmp_path}/open')", "return await context.steering()"), session_id="s")
    answers = [ann.answer("s", "ok", True, on_busy="steer", background=True).json()["id"] for _ in range(2)]
    (tmp_path / "open").touch()
    assert wait_for(ann, taker)["output"] == []
    assert [wait_for(ann, id)["status"] for id in answers] == ["completed", "failed"]


def test_a_question_outlives_its_invocation(ann, shared_url):
    ann.say("s", "ask ok")
    with connect(shared_url) as db:
        db.execute("select purge('0')")
    assert [ann.answer("s", "ok", True).status_code for _ in range(2)] == [200, 409]


def test_only_a_trusted_caller_can_answer_what_was_not_asked_through_reply(ann):
    assert ann.answer("s", "elsewhere", True).status_code == 200
    assert error_of(ann.answer("s", "elsewhere", True, agent="guarded"), 409, "STALE_INTERRUPT")


def test_usage_has_a_row_for_each_call_of_failed_turns_too(ann, shared_url):
    assert ann.say("s", "tokens")["output"]["usage"]["total_tokens"] == 24
    assert call(ann, "tokens and fail").status_code == 500
    shapes = [{"input_tokens": "many"}, {"model": "m\0"}, {"input_tokens": [1]}, {"input_tokens": 1e300}]
    whole = {"type": "usage", "model": "m", "input_tokens": 1, "output_tokens": 1, "cached_tokens": 0}
    ann.say("s", {"do": [["emit", {**whole, "reasoning_tokens": 0, **shape}] for shape in shapes]})
    with connect(shared_url) as db:
        rows = db.execute(
            "select session_id, model, input_tokens, output_tokens, cached_tokens from usage "
            "where owner = %s order by created_at, event_id",
            [ann.name],
        )
        assert [tuple(row.values()) for row in rows] == [
            (session, *call) for session in ("s", None) for call in (("small", 10, 2, 4), ("large", 7, 5, 0))
        ]


def test_the_metrics_count_questions_tokens_streams_and_deletions(serve):
    server = serve(**{**SETTINGS, "operator_token": None})
    server.http.headers["X-Forwarded-User"] = "scraper"
    with User(server) as ann, ann.follow("s"):
        ann.say("s", "ask a b")
        ann.say("t", "tokens")
        assert ann.delete("t") == 204
        lines = server.http.get("/metrics").text.splitlines()
    assert {
        "agentkit_open_interrupts 2.0",
        "agentkit_session_streams 1.0",
        'agentkit_model_tokens_total{kind="input"} 17.0',
        'agentkit_model_tokens_total{kind="output"} 7.0',
        'agentkit_deletions_total{kind="session"} 1.0',
    } <= set(lines)
