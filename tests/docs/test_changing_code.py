"""Each row of long-running.md's table of changes, with a run that waits while one server replaces another."""

import pytest

from tests.docs.pages import PAGES
from tests.docs.running import waits_for
from tests.support.calls import submit
from tests.waiting.scripts import emitted, output, signal

AGENT = """
import os
from agentkit import DurableAgentServer

app = DurableAgentServer()

@app.recover
@app.invoke
async def invoke(input, context):
    if isinstance(input, str):
        return input

    async def step(name, result):
        return await context.step(name, lambda: result)

    async def child(name, input):
        return await (await context.spawn(name, input)).result()

    scope = {"context": context, "step": step, "child": child}
    exec(f"async def code(): return {input[os.environ['CODE']]}", scope)
    result = await scope["code"]()
    await context.wait_for("go on")
    return result
"""

# For each change: the old code, the new code, and what the new code then gets.
CHANGES = {
    "Add a step": ("await step('b', 1)", "await step('a', 2), await step('b', 2)", [2, 1]),
    "Remove or reorder steps": (
        "await step('a', 1), await step('b', 2), await step('c', 3)",
        "await step('c', 0), await step('a', 0)",
        [3, 1],
    ),
    "Change a step's function or arguments": ("await step('a', 'old')", "await step('a', 'new')", "old"),
    "Rename a step": ("await step('a', 'old')", "await step('b', 'new')", "new"),
    "Rename a child": ("await child('a', 'old')", "await child('b', 'new')", "new"),
    "Change a child's input": ("await child('a', 'old')", "await child('a', 'new')", "old"),
    "Change the length of a sleep": ("await context.sleep('a', 0)", "await context.sleep('a', 3600)", None),
}
# These have no result to compare.
OTHERS = {
    "Rename a sleep": ("await context.sleep('a', 0)", "await context.sleep('b', 3600)"),
    "Change an event": ("await context.emit({'text': 'old'})", "await context.emit({'text': 'new'})"),
    "Rename a signal": ("await context.wait_for('a')", "await context.wait_for('b')"),
}


@pytest.fixture(scope="module")
def changed(shared_serve, tmp_path_factory):
    """The new server, and for each change a run that the old one had taken past that code."""
    folder = tmp_path_factory.mktemp("changing")
    (folder / "main.py").write_text(AGENT)
    old = shared_serve("main:app", cwd=folder, env={"CODE": "old"})
    ids = {name: submit(old, {"old": codes[0], "new": codes[1]}) for name, codes in (CHANGES | OTHERS).items()}
    signal(old, ids["Rename a signal"], "a")
    for id in ids.values():
        waits_for(old, id, "go on")
    old.kill()
    new = shared_serve("main:app", cwd=folder, env={"CODE": "new"})
    for id in ids.values():
        signal(new, id, "go on")
    return new, ids


def test_every_row_is_tried():
    rows = PAGES["long-running.md"].rows("Changing code while runs are in flight")
    assert {row[0] for row in rows} == {*CHANGES, *OTHERS}


@pytest.mark.parametrize("change", CHANGES)
def test_the_new_code_finds_what_was_stored_by_its_name_alone(changed, change):
    server, ids = changed
    assert output(server, ids[change]) == CHANGES[change][2]


@pytest.mark.parametrize("change", ["Rename a sleep", "Rename a signal"])
def test_a_renamed_wait_begins_again(changed, change):
    server, ids = changed
    waits_for(server, ids[change], "b")


def test_a_changed_event_follows_the_old_one(changed):
    server, ids = changed
    assert emitted(server, ids["Change an event"]) == [{"text": "old"}, {"text": "new"}]
