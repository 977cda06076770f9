"""signal() in a user's transaction, with the engine's side played by hand."""

import json

import pytest
from psycopg import errors
from psycopg.types.json import Json, Jsonb

from tests.sql.engine import ending, fence
from tests.sql.test_submit import ID, nested

WAITS = [{"kind": "signal", "name": "go", "until": None}]


def signal(engine, name="go", **arguments):
    arguments = {"id": ID, "name": name, **arguments}
    return engine.value(f"select signal({', '.join(f'{name} => %s' for name in arguments)})", *arguments.values())


def suspend(engine, claim):
    outcome = {"status": "waiting", "waiting_for": WAITS, "awaited": ["signal:go"], "last_letter": 0}
    engine.finish({**fence(claim), "outcome": outcome})


def test_a_value_is_json_jsonb_or_text_and_null_by_default(engine):
    engine.start(id=ID)
    assert signal(engine) == engine.value(f"select signal('{ID}', 'go', '[1]', '')") == "active"
    for value in (Json([1]), Jsonb([1]), "\ufeff[1]\r\n"):
        signal(engine, value=value)
    assert engine.column("select value::text from signals order by created_at") == ["null", *["[1]"] * 4]


def test_it_wakes_only_its_owners_invocation_and_only_once_it_commits(engine, rival):
    for owner in ("ann", "bob"):
        suspend(engine, engine.start(id=ID, owner=owner))

    def woken():
        engine.chore("wake_waiting")
        return [claim["owner"] for claim in engine.claim()]

    with rival.db.transaction(force_rollback=True):
        signal(rival, owner="ann")
    with rival.db.transaction():
        assert signal(rival, owner="bob") == "queued"
        assert woken() == []
    assert woken() == ["bob"]


def test_a_bad_argument_is_refused_by_name_and_stores_nothing(engine):
    engine.db.execute("update _agent set max_payload_bytes = 10000")
    engine.start(id=ID)
    refusals = [
        *(({"name": name}, "name must have 1 to 512") for name in (None, "", "n" * 513)),
        ({"value": None}, "value must not be NULL"),
        *(({"value": value}, "value must be json, jsonb or JSON text") for value in (5, True)),
        *(({"value": text}, "value is not valid JSON") for text in ("yes", "", "NaN")),
        ({"value": json.dumps("x" * 9999)}, "value is 10001 bytes .* max_payload_bytes"),
        ({"value": nested(201)}, "value is nested more than 200"),
        ({"value": "1e999"}, "value has a number out of range"),
    ]
    for arguments, message in refusals:
        with pytest.raises(errors.InvalidParameterValue, match=message):
            signal(engine, **arguments)
    assert engine.column("select id from signals") == []
    assert signal(engine, "😀" * 512, value=json.dumps("x" * 9998)) == "active"


def test_an_unknown_id_and_another_owners_are_not_found(engine):
    engine.start(id=ID, owner="ann")
    for arguments in ({}, {"owner": "bob"}, {"owner": None}, {"id": None, "owner": "ann"}):
        with pytest.raises(errors.NoDataFound, match="NOT_FOUND"):
            signal(engine, **arguments)


@pytest.mark.parametrize("end", ["completed", "cancelled"])
def test_one_that_has_ended_takes_no_more(engine, end):
    claim = engine.start(id=ID)
    engine.finish(ending(claim)) if end == "completed" else engine.cancel(claim["key"])
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="ALREADY_FINISHED"):
        signal(engine)


def test_the_one_after_the_ten_thousandth_is_refused(engine):
    filling = "insert into _letters (key, topic, bytes) select %s, 'signal:go', 4 from generate_series(1, 9999)"
    engine.db.execute(filling, [engine.start(id=ID)["key"]])
    assert signal(engine) == "active"
    with pytest.raises(errors.ProgramLimitExceeded, match="TOO_MANY_SIGNALS"):
        signal(engine)
