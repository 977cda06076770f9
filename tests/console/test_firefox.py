"""One walk through all of the console's pages in Firefox."""

from urllib.parse import urlencode

import pytest

from tests.console.firefox import running_firefox
from tests.console.pages import ANSWER, SIGHTS
from tests.support.calls import call

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]  # a busy machine is slow to start Firefox


def test_every_page_works_and_a_hidden_tab_catches_up(serve, tmp_path_factory, gate, wait_until):
    server = serve("tests.console.office:local", dev=True)
    with running_firefox(serve, tmp_path_factory.mktemp("firefox")) as firefox:
        firefox.visit(f"{server.url}/#/chat?{urlencode({'session': gate})}")
        firefox.send("Where is my order?")
        firefox.wait_for("Order 1042")

        firefox.new_tab()
        wait_until(lambda: firefox.evaluate("document.hidden"))
        gate.touch()
        call(server, "**Bold** words", session_id=str(gate))
        assert "words" not in firefox.evaluate("document.body.textContent")
        firefox.command("browsingContext.activate", context=firefox.tab)
        firefox.wait_for(ANSWER)
        firefox.wait_for("Bold words")

        firefox.send("refund it")
        firefox.wait_for("Approve")
        for name, text in SIGHTS.items():
            firefox.click(name)
            firefox.wait_for(text)
        firefox.click("Chat")
        firefox.click("Approve")
        firefox.wait_for("Refunded.")

        id = call(server, {"b": 1.0, "10": 10**21 + 1}).json()["id"]
        firefox.visit(f"{server.url}/console/#/invocations/{id}")
        firefox.wait_for('"b": 1.0,\n  "10": 1000000000000000000001')
        firefox.wait_for("run.completed")
        assert firefox.errors == []
