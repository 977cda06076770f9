from datetime import timedelta

import click
import pytest

from agentkit.cli.parameters import duration
from tests.cli.commands import Commands

# 2,500 that ended 10 days ago, 3 that ended 2 hours ago, and one that has waited for 20 days.
HISTORY = """
    select submit(gen_random_uuid(), '1'::json) from generate_series(1, 2504);
    select cancel_invocations(array(select key from _invocations order by key limit 2503));
    update _invocations set created_at = now() - interval '20 days';
    update _results set finished_at = now() - interval '10 days';
    update _results set finished_at = now() - interval '2 hours' where key in (select key from _results limit 3);
"""


def statuses(db):
    return {row["status"]: row["count"] for row in db.execute("select status, count(*) from invocations group by 1")}


def test_purge_deletes_only_what_finished_long_enough_ago(database_url, db, tmp_path):
    agentkit = Commands(tmp_path, database_url=database_url)
    db.execute(HISTORY)

    assert "such as 30d" in agentkit.refusal("purge", "--older-than", "30")
    assert agentkit.json("purge", "--older-than", "30d")["purged"] == 0
    result = agentkit.run("purge", "--older-than", "7 days")

    assert result.stdout.startswith("Purged 2,500 invocations that finished before")
    assert " of 2,500\n" in result.stderr
    assert statuses(db) == {"cancelled": 3, "queued": 1}

    shown = agentkit.on_terminal("purge", "--older-than", "1h")

    assert "3/3" in shown
    assert "Purged 3 invocations" in shown
    assert statuses(db) == {"queued": 1}


@pytest.mark.parametrize(
    ("typed", "hours"),
    [
        ("30d", 720),
        ("12H", 12),
        (" 7 Days ", 168),
        ("7\u00a0days ago", 168),
        ("1.5h", 1.5),
        ("1d12h", 36),
        ("1 week, 1 day and 30 min", 192.5),
        ("90m", 1.5),
        ("2 months", 1440),
        ("0s", 0),
    ],
)
def test_an_age_is_read_as_people_type_it(typed, hours):
    assert duration(typed) == timedelta(hours=hours)


@pytest.mark.parametrize("typed", ["", "30", "-1d", "d", "6M", "1,5d", "1d12", "5ms", "1e3d", "9" * 400 + "y"])
def test_an_age_that_could_be_misread_is_refused(typed):
    with pytest.raises(click.BadParameter):
        duration(typed)
