"""The example of a2a.md."""

import subprocess
import sys

from tests.docs.pages import example
from tests.support.servers import environment

CHAT = example("chat.md", "# chat.py")
CLIENT = example("a2a.md", "create_client")


def test_the_official_client_gets_the_answer(serve_example):
    code = CLIENT.calling(serve_example(CHAT.code, protocols="a2a"))
    printed = subprocess.check_output([sys.executable, "-c", code], env={**environment(), "no_proxy": "*"}, text=True)
    assert printed == "You said: Hello\n"
