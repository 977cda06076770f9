"""The examples of conversations.md."""

import json
import re

from tests.conversations.users import SETTINGS, User
from tests.docs.pages import example
from tests.docs.running import shell

CHAT = example("chat.md", "# chat.py")
CALLS = example("conversations.md", "curl -sS")
USAGE = example("conversations.md", "from agentkit.usage")
ERASE = example("conversations.md", "agentkit.erase(")


def test_a_session_is_listed_loaded_and_deleted(serve, db, tmp_path):
    (tmp_path / "chat.py").write_text(CHAT.code)
    printed = shell(CALLS.calling(serve("chat:app", cwd=tmp_path, conversations=True)))
    _, listed, loaded = map(json.loads, re.split(r"(?<=})(?={)", printed))
    assert [(each["session_id"], each["title"]) for each in listed["sessions"]] == [("tickets/7", "Where is my order?")]
    assert [each["content"] for each in loaded["messages"]] == ["Where is my order?", "You said: Where is my order?"]
    assert db.execute("select from invocations").rowcount == 0


def test_an_owners_usage_is_summed_until_the_owner_is_erased(serve, db):
    with User(serve(**SETTINGS), "customer-7") as customer:
        customer.say("s", "tokens")
        customer.say("s", "tokens")
    totals = {row["model"]: (row["calls"], row["input"], row["output"]) for row in db.execute(USAGE.code)}
    assert totals == {"small": (2, 20, 4), "large": (2, 14, 10)}
    assert db.execute(ERASE.code).fetchone() == {"erase": 2}
    assert db.execute(USAGE.code).fetchall() == []
