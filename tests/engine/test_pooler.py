"""Behind PgBouncer in transaction mode, LISTEN succeeds and nothing ever arrives."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agentkit.cli.dev.postgres import unprivileged
from tests.support.calls import API, QUICK_TAKEOVER, call, events, script, submit, wait_for
from tests.support.ports import free_port

CONFIG = """
[databases]
* = host=127.0.0.1 port={upstream}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 5
"""


@pytest.fixture
def pooled_url(database_url, wait_until):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "PgBouncer is not installed; scripts/test installs it"
    direct, port = conninfo_to_dict(database_url), free_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"{direct["user"]}" "{direct["password"]}"\n')
        (folder / "config").write_text(CONFIG.format(upstream=direct["port"], port=port, folder=folder))
        with subprocess.Popen([program, "--quiet", folder / "config"], cwd="/", **unprivileged()) as pooler:
            try:
                wait_until(listens)
                yield make_conninfo(database_url, port=port)
            finally:
                pooler.kill()


def test_everything_works_by_polling_with_one_warning_that_names_the_cure(pooled_url, serve, db, tmp_path, wait_until):
    replicas = serve.several(2, url=pooled_url, args=["--migrate"], **QUICK_TAKEOVER)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: call(replicas[n % 2], script(("count", 2)), session_id="s"), range(16)))
    assert {reply.json()["attempt"] for reply in replies} == {1}
    turns = db.execute("select started_at, finished_at from _standings order by key").fetchall()
    assert all(before["finished_at"] <= after["started_at"] for before, after in pairwise(turns))

    notes = tmp_path / "notes"
    cancelled = submit(replicas[0], script(("note", notes), ("hang", notes)), session_id="s")
    wait_until(notes.exists)
    replicas[1].http.post(f"{API}/{cancelled}/cancel")
    wait_until(lambda: "cancelled 1" in notes.read_text())
    assert call(replicas[1], session_id="s").status_code == 200

    recovered = submit(replicas[0], script(("hang", None), again=[("count", 2)]))
    replicas[0].kill()
    assert [event.type for event in events(replicas[1], recovered)][-3:] == ["count", "count", "run.completed"]
    assert wait_for(replicas[1], recovered)["attempt"] == 2

    wait_until(lambda: "direct host" in replicas[1].log())
    assert replicas[1].log().count("direct host") == 1
    assert "unavailable" not in replicas[1].log()
