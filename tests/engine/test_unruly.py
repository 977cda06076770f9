"""Handlers and readers that misbehave hurt only themselves."""

import socket

import psutil
import pytest

from tests.support.calls import API, call, events, get, new_id, script, submit, wait_for


def inside(server):
    return server.http.get("/inside").json()


def request(
    server, head: str, body: str = "", receive_buffer: int | None = None, headers="", withheld=0
) -> socket.socket:
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.connect(("127.0.0.1", server.port))
    headers = f"{headers}Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    connection.sendall(f"{head} HTTP/1.1\r\n{headers}\r\n\r\n{body[: len(body) - withheld]}".encode())
    return connection


def test_any_exception_fails_its_invocation_once_and_no_other(serve, db, tmp_path):
    server = serve()
    neighbour = submit(server, script(("gate", tmp_path / "gate")))
    bare_agent_error = "from agentkit import AgentError\nclass Denied(AgentError):\n def __init__(self): pass\n"
    ways_to_fail = {
        "raise SystemExit(3)": "SystemExit: 3",
        "raise KeyboardInterrupt": "KeyboardInterrupt",
        "raise asyncio.CancelledError": "CancelledError",
        "raise GeneratorExit": "GeneratorExit",
        "asyncio.current_task().cancel()\nawait asyncio.sleep(1)": "CancelledError",
        "raise ValueError('a\\0b\\ud800')": "ValueError: a\\x00b\\ud800",
        "class Mute(Exception):\n def __str__(self): raise TypeError\nraise Mute": "Mute",
        f"{bare_agent_error}raise Denied": "Denied",
        f"{bare_agent_error}error = AgentError('NO', 'No')\nerror.status = None\nraise error": "NO: No",
        "import sys\nawait asyncio.to_thread(sys.exit, 4)": "SystemExit: 4",
        "async def child(): raise SystemExit(5)\nawait asyncio.gather(child())": "SystemExit: 5",
    }

    for code, trace in ways_to_fail.items():
        reply = call(server, script(("python", code)), session_id="s")

        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "HANDLER_ERROR"), code
        [attempt] = db.execute("select traceback from attempts where invocation_id = %s", [reply.json()["id"]])
        assert trace in attempt["traceback"], code
    (tmp_path / "gate").touch()
    assert wait_for(server, neighbour)["output"]["attempt"] == 1


def test_a_write_waits_out_a_shortage_of_file_descriptors(serve):
    server = serve()
    # The first emit opens a connection, which gets the one descriptor left and then needs a second.
    code = """
import contextlib, os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
await asyncio.sleep(0.2)
hoard = []
with contextlib.suppress(OSError):
    while True: hoard.append(os.open(os.devnull, os.O_RDONLY))
os.close(hoard.pop())
emitting = asyncio.create_task(context.emit({"type": "short"}))
await asyncio.wait([emitting], timeout=0.5)
for descriptor in hoard: os.close(descriptor)
return await emitting"""

    reply = call(server, script(("python", code))).json()

    assert (reply["status"], reply["attempt"], reply.get("output")) == ("completed", 1, 2)


def test_a_task_left_behind_cannot_emit_after_the_end(serve, tmp_path, wait_until):
    server = serve()
    gate, said = tmp_path / "gate", tmp_path / "said"
    code = f"""
async def straggler():
    await gate({str(gate)!r})
    try: await context.emit({{"type": "late"}}, wait=False)
    except Exception as error: note({str(said)!r}, type(error).__name__)
left_behind.add(asyncio.create_task(straggler()))"""
    id = call(server, script(("python", code))).json()["id"]

    gate.touch()

    assert wait_until(lambda: said.exists() and said.read_text()) == "AttemptEnded\n"
    assert [event.type for event in events(server, id)] == ["run.started", "run.completed"]


def test_tasks_cancelled_inside_emit_leave_no_gap(serve):
    server = serve()
    code = """
tasks = [asyncio.create_task(context.emit({"n": n})) for n in range(3000)]
await asyncio.sleep(0)
for task in tasks[::2]: task.cancel()
ids = await asyncio.gather(*tasks, return_exceptions=True)
return {n: id for n, id in enumerate(ids) if isinstance(id, int)}"""

    reply = call(server, script(("python", code))).json()

    stored = events(server, reply["id"])
    assert [event.id for event in stored] == list(range(1, len(stored) + 1))
    assert len(reply["output"]) == 1500 < len(stored) - 2 < 3000
    assert all(stored[id - 1].data == {"n": int(n)} for n, id in reply["output"].items())


@pytest.mark.slow
def test_a_reader_that_stops_reading_costs_bounded_memory_and_misses_nothing(serve, tmp_path, wait_until):
    server = serve()
    gate, total = tmp_path / "gate", 100_000
    flood = f"for n in range({total}): await context.emit({{'text': 'x' * 1000}}, wait=False)"
    id = submit(server, script(("gate", gate), ("python", flood)))
    memory = psutil.Process(server.pid).memory_info

    with request(server, f"GET {API}/{id}/events", receive_buffer=4096) as stalled:
        wait_until(lambda: inside(server)["subscriptions"] == 1)
        before = memory().rss
        gate.touch()
        assert call(server).status_code == 200
        wait_for(server, id, timeout=90)
        grown = memory().rss - before

        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        with stalled.makefile("rb") as lines:
            ids = []
            while (line := lines.readline()) not in (b"event: run.completed\n", b""):
                if line.startswith(b"id: "):
                    ids.append(int(line[4:]))

    assert grown < total * 1000 / 3
    assert ids == list(range(1, total + 3))


@pytest.mark.slow
def test_readers_that_vanish_leave_nothing_behind_and_cancel_nothing(serve, tmp_path, wait_until):
    server = serve()
    id, gate = new_id(), tmp_path / "gate"
    body = f'{{"id": "{id}", "input": {{"do": [["gate", "{gate}"]]}}}}'
    submit(server, script(("gate", gate)), id=id)
    sockets = psutil.Process(server.pid).num_fds
    idle, open_files = inside(server), sockets()

    for _ in range(2):
        readers = [request(server, f"POST {API}", body) for _ in range(250)]
        readers += [request(server, f"GET {API}/{id}/events") for _ in range(250)]
        wait_until(lambda: inside(server)["subscriptions"] == 500)
        for reader in readers:
            reader.close()
        wait_until(lambda: inside(server)["subscriptions"] == 0)
    for _ in range(100):
        request(server, f"POST {API}", body).close()

    wait_until(lambda: inside(server)["subscriptions"] == 0 and inside(server)["tasks"] <= idle["tasks"] + 10)
    wait_until(lambda: sockets() <= open_files + 10)
    assert get(server, id)["status"] == "active"
    gate.touch()
    assert wait_for(server, id)["attempt"] == 1
    assert "Traceback" not in server.log()
