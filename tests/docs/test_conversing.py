"""The example of conversations in client.md."""

from tests.conversations.users import SETTINGS
from tests.docs.pages import example

CONVERSING = example("client.md", "session_events(")


def test_a_chat_is_loaded_followed_and_deleted(serve, capsys):
    server = serve(SETTINGS["app"], conversations=True)
    exec(CONVERSING.calling(server), {})

    assert capsys.readouterr().out == "['Where is my order?']\n['user', 'assistant']\n"
    assert server.http.get("/api/sessions").json()["sessions"] == []
