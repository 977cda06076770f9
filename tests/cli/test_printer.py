import pytest

from agentkit.cli.printer import Printer

RECOVERY = {"type": "run.started", "attempt": 2}
WAKE = {"type": "run.started", "attempt": 3, "reason": "wake"}
RETRY = {"type": "run.started", "attempt": 4, "reason": "retry"}
QUESTION = {"id": "i", "value": "Sure?"}


def delta(content, id=None):
    return {"type": "delta", "content": content, "message_id": id}


def message(content, id=None, role="assistant", **rest):
    return {"type": "message", "message": {"role": role, "content": content, **({"id": id} if id else {}), **rest}}


def result(output):
    return {"type": "run.completed", "output": output}


def chat_result(*contents, **rest):
    return result({"output": [message(content)["message"] for content in contents], "status": "completed", **rest})


STREAMS = {
    "a message repeats its deltas": ([delta("a "), delta("b "), message("a b"), chat_result("a b")], "a b \n"),
    "a message completes its deltas": ([delta("a", "1"), message("a b", "1")], "a b\n"),
    "a message has another id": ([delta("a", "1"), message("a", "2")], "a\n"),
    "a message corrects its deltas": ([delta("a b"), message("a")], "a b\na\n"),
    "a message comes twice": ([message("a", "1"), message("a", "1"), message("b", "1")], "a\nb\n"),
    "two messages say the same": ([delta("a"), message("a"), delta("a"), message("a")], "a\na\n"),
    "deltas interleave": ([delta("a", "1"), delta("x", "2"), message("a", "1"), message("x", "2")], "a\nx\n"),
    "content has parts": ([delta("a"), message([{"type": "text", "text": "a"}, {"type": "image"}])], "a\n"),
    "only the result speaks": ([chat_result("a", "b")], "a\nb\n"),
    "the result is the streamed text": ([delta("a"), result("a")], "a\n"),
    "the result is no chat": ([delta("a"), result({"output": [1]})], 'a\n{\n  "output": [\n    1\n  ]\n}\n'),
    "a recovery repeats all": (
        [message("a", "1"), delta("b c", "2"), RECOVERY, message("a", "3"), delta("b", "4"), delta(" c d", "4")],
        "a\nb c d\n",
    ),
    "a recovery differs midway": ([delta("a b"), RECOVERY, delta("a "), delta("c"), message("a c")], "a b\na c\n"),
    "a recovery says something else": ([delta("a"), RECOVERY, delta("x"), message("x")], "a\nx\n"),
    "a wake goes on with a draft": ([delta("a ", "1"), WAKE, delta("b", "1"), message("a b", "1")], "a b\n"),
    "a wake says the same anew": ([message("a", "1"), WAKE, message("a", "2")], "a\na\n"),
    "a retry repeats all": ([delta("a"), RETRY, delta("a b")], "a b\n"),
    "another event cuts in": ([delta("a"), {"type": "status", "n": 1}, delta("b")], 'a\n[status] {"n": 1}\nb\n'),
    "a tool is called": (
        [message("a", tool_calls=["f"]), message("1", role="tool")],
        'a\n[message] {"role": "assistant", "tool_calls": ["f"]}\n[message] {"role": "tool", "content": "1"}\n',
    ),
    "an interrupt": (
        [{"type": "interrupt", **QUESTION}, chat_result(interrupts=[QUESTION])],
        '[interrupt] {"id": "i", "value": "Sure?"}\n',
    ),
    "the types mean something else": (
        [{"type": "delta", "content": 1}, {"type": "message", "message": "a"}],
        '[delta] {"content": 1}\n[message] {"message": "a"}\n',
    ),
    "joiners stay": ([delta("👩\u200d💻\r\n\ud800")], "👩\u200d💻\n\\ud800\n"),
}


@pytest.mark.parametrize(("events", "expected"), STREAMS.values(), ids=STREAMS)
def test_everything_said_is_printed_once(capsys, events, expected):
    printer = Printer()

    for event in events:
        printer.show(event["type"], event)
    printer.end_line()

    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("event", "notice"),
    [
        (RECOVERY, "[The run was interrupted, and went on as attempt 2.]\n"),
        (WAKE, ""),
        (RETRY, "[The run failed, and went on as attempt 4.]\n"),
    ],
)
def test_a_later_attempt_is_called_what_it_is(capsys, event, notice):
    printer = Printer()

    printer.show(event["type"], event)
    printer.end_line()

    assert capsys.readouterr().err == notice


def reasoning(content, id=None):
    return {"type": "reasoning", "content": content, "message_id": id}


def usage(model, given, made):
    return {"type": "usage", "model": model, "input_tokens": given, "output_tokens": made}


WITHDRAWN = "[That draft was withdrawn.]\n"
ASIDES = {
    "reasoning flows apart": (
        [reasoning("Hm"), reasoning(", a."), delta("a"), message("a")],
        "a\n",
        "[reasoning] Hm, a.\n",
    ),
    "a draft is withdrawn": (
        [delta("a b", "1"), {"type": "retract", "message_id": "1"}, delta("a", "2"), message("a b c", "2")],
        "a b\na b c\n",
        WITHDRAWN,
    ),
    "the result repeats a withdrawn draft": ([delta("a"), {"type": "retract"}, chat_result("a")], "a\na\n", WITHDRAWN),
    "nothing of it was shown": ([delta("a", "1"), {"type": "retract", "message_id": "2"}, delta("b", "1")], "ab\n", ""),
    "usage is added up by model": (
        [delta("a"), usage("big", 1000, 2), usage("small\n", 3, 4), delta("b"), usage("big", 500, 5)],
        "ab\n",
        "[big: 1,500 tokens in and 7 out, in 2 calls.]\n[small\\n: 3 tokens in and 4 out, in 1 call.]\n",
    ),
    "the types mean something else": (
        [{"type": "usage", "disk": 1}, reasoning(1)],
        '[usage] {"disk": 1}\n[reasoning] {"content": 1, "message_id": null}\n',
        "",
    ),
}


@pytest.mark.parametrize(("events", "answer", "asides"), ASIDES.values(), ids=ASIDES)
def test_what_is_no_part_of_the_answer_goes_to_stderr(capsys, events, answer, asides):
    printer = Printer()

    for event in events:
        printer.show(event["type"], event)
    printer.finish()

    assert tuple(capsys.readouterr()) == (answer, asides)
