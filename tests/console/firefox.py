"""Drives the system's Firefox over WebDriver BiDi. Playwright drives only a build of its own."""

import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from websockets.sync.client import ClientConnection, connect

from tests.support.ports import free_port
from tests.support.servers import Servers
from tests.support.waiting import wait_until

# No name resolves, so the browser reaches nothing but loopback. Its own background requests are off as well.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
ENTER = "\ue007"


class Firefox:
    """One tab. `errors` collects what its scripts have raised."""

    def __init__(self, socket: ClientConnection) -> None:
        self.errors: list[str] = []
        self._socket = socket
        self._ids = itertools.count()
        self.command("session.new", capabilities={})
        self.command("session.subscribe", events=["log.entryAdded"])
        self.tab = self.new_tab()

    def command(self, method: str, **parameters: Any) -> Any:
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(timeout=60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def new_tab(self) -> str:
        return self.command("browsingContext.create", type="tab")["context"]

    def visit(self, url: str) -> None:
        self.command("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def evaluate(self, expression: str) -> Any:
        reply = self.command("script.evaluate", expression=expression, target={"context": self.tab}, awaitPromise=True)
        assert reply["type"] == "success", reply
        return reply["result"].get("value")

    def text(self) -> str:
        return self.evaluate("document.querySelector('main').innerText")

    def wait_for(self, text: str) -> None:
        wait_until(lambda: text in self.text(), timeout=60)

    def click(self, label: str) -> None:
        """Clicks the last link or button that reads so, once it takes clicks."""
        wanted = f"node => node.innerText === {json.dumps(label)} && !node.ariaDisabled"
        matches = f"[...document.querySelectorAll('a, button')].filter({wanted})"
        wait_until(lambda: self.evaluate(f"{matches}.slice(-1).map(node => node.click()).length"), timeout=60)

    def send(self, message: str) -> None:
        box = "document.querySelector('textarea[aria-label=Message]')"
        wait_until(lambda: self.evaluate(f"{box}?.focus(), document.activeElement === {box}"), timeout=60)
        keys = [{"type": move, "value": key} for key in message + ENTER for move in ("keyDown", "keyUp")]
        self.command("input.performActions", context=self.tab, actions=[{"type": "key", "id": "keys", "actions": keys}])


@contextmanager
def running_firefox(servers: Servers, profile: Path) -> Iterator[Firefox]:
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "Firefox is not installed; scripts/test --all installs it"
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    port = free_port()
    command = [program, "--headless", "--no-remote", "--profile", str(profile), "--remote-debugging-port", str(port)]
    process = servers.start(command, port, env={"PATH": os.environ["PATH"], "HOME": str(profile)}, wait=False)
    wait_until(lambda: "WebDriver BiDi listening" in process.log(), timeout=120)
    with connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=60, ping_interval=None) as socket:
        yield Firefox(socket)
