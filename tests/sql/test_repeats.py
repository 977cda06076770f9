import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.sql.engine import WORKER, pinned, request

# Each row spells one value, and no two rows the same one.
SPELLINGS = [
    ['{"a": 1, "b": {"c": [], "d": null}}', '{"b":{"d":null,"c":[ ]},\n\t"a":1}'],
    ["[1, 2]"],
    ["[2, 1]"],
    ["1", "1.0", "1.000", "1e0", "100e-2", "0.1E+1"],
    ["10", "10.0", "1e1"],
    ["0", "-0", "0.00", "0e5"],
    ["1.1", "1.10", "11e-1"],
    ["1.01", "1.0100"],
    ['{"a": [1.50, 2.0], "b": 3.0}', '{"a": [1.5, 2], "b": 3}'],
    ["12345678901234567890123456789012345678901"],
    ["12345678901234567890123456789012345678902"],
    ['"1"'],
    ['["1.1", 1.0]', '["1.1", 1]'],
    ['["1.10", 1.0]', '["1.10", 1]'],
    ['["1.1]", 1.0]'],
    ['["1.10]", 1.0]'],
    [r'["\" 1.1,", 1.0]'],
    [r'["\" 1.10,", 1.0]'],
    [r'["\\", 1.10]', r'["\u005c", 1.1]'],
    ['"é/"', r'"\u00e9\/"', r'"\u00E9\u002f"'],
    ['"😀"', r'"\ud83d\ude00"', r'"\uD83D\uDE00"'],
    ['""'],
    [r'"\u0000"'],
    [r'"\\u0000"', r'"\u005cu0000"', r'"\u005Cu0000"'],
    [r'"\\\u0000"'],
    [r'"\\\\u0000"'],
    ['"u0000"'],
    [r'{"\u0000": 1}'],
    [r'"\ufffd"'],
    [r'"\ud83d"', r'"\uD83D"'],
    [r'"\ude00"', r'"\uDe00"'],
    [r'"\\ud83d"'],
    [r'"\\uD83D"'],
    [r'"\\ud83d\ude00"'],
    [r'"\ude00\ud83d"'],
    [r'"\ud83d\ud83d\ude00\ude00"', r'"\ud83d😀\ude00"'],
]

PIECES = ["\\", "\0", "\ud83d", "\ude00", "u0000", "ud83d", "U", '"', "1.10", "0", "]", "é"]
texts = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


def classes(engine, texts):
    """The texts, in groups that count as the same input."""
    query = """
        select array_agg(text order by n) from unnest(%s::text[]) with ordinality given (text, n)
        group by comparable(text::json) order by min(n)
    """
    return engine.column(query, list(texts))


def test_spellings_of_one_value_are_the_same_input_and_no_other_value_is(engine):
    assert classes(engine, [text for row in SPELLINGS for text in row]) == SPELLINGS


def test_the_session_is_part_of_the_request(engine):
    sessions = [None, "null", "1.1]", "1.10]"]
    for stored in sessions:
        first = request(stored, "1.0")
        engine.accept(first)
        verdicts = engine.verdicts(*(first | {"session_id": session} for session in sessions))
        assert verdicts == ["existing" if session == stored else "conflict" for session in sessions]


@settings(derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
@given(st.lists(texts, min_size=20, max_size=40))
def test_awkward_strings_are_all_different_inputs(engine, strings):
    spelled = {json.dumps([string, 1.0]) for string in strings}
    assert len(classes(engine, spelled)) == len(spelled)


@pytest.mark.slow
@pytest.mark.parametrize("value", ["\0\ude00😀" * 50_000, [1e300] * 200_000], ids=["escapes", "long numbers"])
def test_comparing_does_not_take_quadratic_time(engine, value):
    engine.db.execute("set statement_timeout = '20s'")
    text = json.dumps(value)
    assert len(classes(engine, [text, f" {text}"])) == 1


def test_a_full_queue_takes_a_pinned_request_only_for_a_slot_of_its_own_worker(engine):
    engine.beat(worker="other", format=2, concurrency=9)
    batch = json.dumps([request(**pinned(1)), request(**pinned(2)), request()])
    reply = engine.call("accept_invocations", batch, WORKER, 1, 0, True, 1)
    assert [receipt["verdict"] for receipt in reply["receipts"]] == ["created", "full", "created"]
