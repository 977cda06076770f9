"""A hand-written agent gets all the answers of a list, or none, and only if it asks for them."""

from concurrent.futures import ThreadPoolExecutor

from tests.conversations.test_questions import open_ids
from tests.support.calls import call
from tests.support.shared import error_of, python


def yes_to(*ids):
    return [{"interrupt_id": id, "value": True} for id in ids]


def answer(user, ids, *lines):
    """To a handler that reads `answers`, and then runs these lines."""
    input = {"resume": yes_to(*ids)}
    reading = "from agentkit.chat import ChatInput", f"answers = ChatInput.read({input!r}).answers"
    program = python(*reading, *lines, "return [each.interrupt_id for each in answers]")
    return call(user, program | input, session_id="s")


def test_a_handler_that_knows_only_resume_refuses_several_and_takes_a_list_of_one(ann):
    ann.say("s", "ask a b")
    refused = call(ann, {"resume": yes_to("a", "b")}, session_id="s")
    assert "one answer at a time" in error_of(refused, 422, "INVALID_INPUT")
    assert open_ids(ann) == ["a", "b"]
    assert ann.say("s", {"resume": yes_to("a")})["output"]["output"][0]["content"] == "Answered a: True"
    assert open_ids(ann) == ["b"]


def test_a_handler_that_reads_its_own_input_gets_a_list_of_one_as_that_answer(serve):
    reply = call(serve(), {"resume": yes_to("a")}, session_id="s")
    assert reply.json()["output"] == {"echo": {"resume": {"interrupt_id": "a", "value": True}}}


def test_a_handler_that_reads_answers_gets_all_or_none(ann):
    ann.say("s", "ask a b c used")
    ann.answer("s", "used", True)
    for other in ("used", "invented", "\0"):
        error_of(answer(ann, ["a", other]), 409, "STALE_INTERRUPT")
    error_of(answer(ann, "aba"), 422, "INVALID_INPUT")
    error_of(answer(ann, "ab", "from agentkit import AgentError", "raise AgentError('NO', 'No.', 403)"), 403, "NO")
    assert open_ids(ann) == ["a", "b", "c"]
    assert (answer(ann, "ca").json()["output"], open_ids(ann)) == (["c", "a"], ["b"])


def test_of_lists_that_overlap_one_counts(ann):
    ann.say("s", "ask a b c")
    with ThreadPoolExecutor(3) as pool:
        statuses = sorted(pool.map(lambda ids: answer(ann, ids).status_code, ["ab", "bc", "ca"]))
    assert (statuses, len(open_ids(ann))) == ([200, 409, 409], 1)


def test_after_a_failure_only_one_retry_gets_the_list_again(ann):
    ann.say("s", "ask a b")
    failed = answer(ann, "ab", "assert context._attempt.claim.origin").json()
    assert (failed["status"], open_ids(ann)) == ("failed", [])
    assert [call(ann, None, retry_of=failed["id"]).status_code for _ in range(2)] == [200, 409]


def test_its_own_question_and_an_adapters_are_answered_apart(ann):
    opening = "from agentkit.memory.conversation import Conversation", "talk = await Conversation.open(context, 's')"
    [id] = ann.say("s", python(*opening, "ids = talk.ask({'pay': None})", "talk.save()", "return ids"))["output"]
    ann.say("s", "ask a")
    assert "a request of its own" in error_of(answer(ann, ["a", id]), 422, "INVALID_INPUT")
    assert open_ids(ann) == [id, "a"]
