"""The examples of docs/client.md print what their comments say."""

import re
import subprocess
import sys

from tests.support.servers import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_examples_run_against_the_agent_of_the_handlers_page(serve, tmp_path):
    (tmp_path / "agent.py").write_text(examples("handlers.md")[0])
    server = serve("agent:app", cwd=tmp_path)
    program = "\n".join(examples("client.md")).replace("http://127.0.0.1:8000", server.url)
    promised = re.findall(r"print\(.*\)  # (.*)", program)
    assert promised
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", program], text=True).splitlines() == promised
