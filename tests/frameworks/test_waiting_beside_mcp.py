"""A turn whose managed tools are connected can still be suspended."""

from importlib.util import find_spec

import pytest

from tests.frameworks import test_langgraph, test_openai
from tests.frameworks.chats import Chat, Project, said
from tests.frameworks.long_turns import shown_once, until_waiting, use
from tests.support.managed_tools import ManagedTools, as_released
from tests.waiting.scripts import signal

# A tool that acts as the user would bring a token, which keeps every wait in memory.
AS_THE_APP = '[[tools]]\nname = "ours"\nkind = "uc-function"\ntarget = "main.shop.tax"\nauth = "app"\n'
ADDITIONS = {"langgraph": test_langgraph.ADDITIONS, "openai": test_openai.ADDITIONS}


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["openai", *["langgraph"] * bool(find_spec("langgraph"))])
def test_a_wait_closes_the_connections_and_the_wake_opens_them_again(tmp_path, shared_serve, model, framework):
    project = as_released(Project(tmp_path / "my-agent", framework, {**ADDITIONS[framework], "agent.toml": AS_THE_APP}))
    with ManagedTools() as tools:
        [server] = project.serve(shared_serve, 1, {**model.environment, **tools.environment})
        chat = Chat(server)
        id = chat.start(f"call whoami & {use(asked='ask')}", "call whoami")
        until_waiting(chat, id)
        signal(server, id, "go", "yes")

        app = "the app at /api/2.0/mcp/functions/main/shop/tax"
        assert said(shown_once(chat, id)) == [app, "yes", app]
        assert "ERROR" not in server.log()
        server.kill()
