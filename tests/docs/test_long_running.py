"""The agent of long-running.md, with runs that are in flight as its code changes."""

from pathlib import Path

from tests.docs.pages import example
from tests.docs.running import save, shell, waits_for
from tests.support.calls import new_id, submit, wait_for
from tests.waiting.scripts import children, emitted, output, signal

PURCHASING = example("long-running.md", "# purchasing.py")
SUPPLIERS = example("long-running.md", "# suppliers.py")
START = example("long-running.md", "agentkit invoke")
SECOND_HANDLER = example("long-running.md", "context.started_version")
UNFINISHED = example("long-running.md", "as unfinished")

# The first quote for a chair and its first purchase lose their connections. Buying a lamp fails once, with a bug.
FAULTS = """
faults = {("quote", "chair"): ConnectionError, ("buy", "chair"): ConnectionError, ("buy", "lamp"): KeyError}

async def quote(supplier, item, real=quote):
    if fault := faults.pop(("quote", item), None):
        raise fault
    return await real(supplier, item)

async def buy(offer, key, real=buy):
    with open(f"{offer['item']}.keys", "a") as keys:
        print(key, file=keys)
    if fault := faults.pop(("buy", offer["item"]), None):
        raise fault
    return await real(offer, key)
"""


def without_the_hour(code):
    assert "timedelta(hours=1)" in code
    return code.replace("timedelta(hours=1)", "0")


def bought(item):
    return {"bought": {"supplier": "south", "item": item, "price": 95}}


def test_runs_of_the_first_version_finish_by_their_own_rules_under_the_second(serve, db, database_url, tmp_path):
    save(PURCHASING, SUPPLIERS)
    first = serve("purchasing:app", cwd=tmp_path)
    old = submit(first, "desk")
    shell(START.code.replace("--background", f"--background --url {first.url}"), DATABASE_URL=database_url)
    [approved] = db.execute("select invocation_id::text as id from signals")
    waits_for(first, approved["id"], "second thoughts")
    waits_for(first, old, "approval")
    first.kill()

    shared = PURCHASING.code.partition("@app.recover")[0].replace('version="1"', 'version="2"')
    Path("purchasing.py").write_text(shared + without_the_hour(SECOND_HANDLER.code))
    second = serve("purchasing:app", cwd=tmp_path)
    new = submit(second, "desk")
    signal(second, new, "approval", True)
    waits_for(second, new, "finance")
    assert {row["version"]: row["unfinished"] for row in db.execute(UNFINISHED.code)} == {"1": 2, "2": 1}

    signal(second, old, "approval", True)
    signal(second, new, "finance", True)

    assert output(second, old) == output(second, new) == bought("desk")
    assert (len(emitted(second, old)), len(children(second, old))) == (1, 2)
    assert db.execute("select from steps where name = 'check stock'").rowcount == 2


def test_retries_keep_the_approval_and_the_idempotency_key(serve, tmp_path):
    Path("purchasing.py").write_text(without_the_hour(PURCHASING.code))
    Path("suppliers.py").write_text(SUPPLIERS.code + FAULTS)
    server = serve("purchasing:app", cwd=tmp_path)
    chair, lamp, refused = (submit(server, item) for item in ("chair", "lamp", "sofa"))
    for id, answer in ((chair, True), (lamp, True), (refused, "no")):
        signal(server, id, "approval", answer)

    assert wait_for(server, refused)["error"]["code"] == "NOT_APPROVED"
    assert wait_for(server, lamp)["error"]["code"] == "HANDLER_ERROR"
    retried = server.http.post("/api/invocations", json={"id": new_id(), "retry_of": lamp})
    assert (retried.json()["output"], output(server, chair)) == (bought("lamp"), bought("chair"))
    for item in ("chair", "lamp"):
        first_key, second_key = Path(f"{item}.keys").read_text().split()
        assert first_key == second_key
