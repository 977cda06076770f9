"""Every name, argument, option, route and setting of the release is still there. More may have been added."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentkit import DurableAgentServer
from agentkit.store.migrations import schema
from tests.docs.pages import quoted
from tests.support.servers import ROOT
from tests.upgrade import release
from tests.upgrade.versions import PROGRAMS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

UNAVAILABLE = () if sys.version_info >= (3, 11) else ("agentkit.langgraph", "agentkit.mlflow")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def surfaces(old, new, released_page, tmp_path_factory):
    """The release's and today's."""
    rows = released_page("handlers.md").rows("Public names")
    public = {quoted(module)[0]: quoted(names) for module, names in rows if quoted(module)[0] not in UNAVAILABLE}
    program, folder = (PROGRAMS / "surface.py").read_text(), tmp_path_factory.mktemp("empty")
    with ThreadPoolExecutor() as pool:
        printed = pool.map(lambda version: version.run("-c", program, json.dumps(public), cwd=folder), (old, new))
        return [json.loads(text) for text in printed]


def broken_calls(before, now):
    """Says how a call that fitted the signature `before` could fail, or mean something else, `now`."""
    if now is None or before["is_async"] != now["is_async"]:
        yield "it is another kind of thing"
        return
    current = {each["name"]: each for each in now["parameters"]}
    for position, parameter in enumerate(before["parameters"]):
        name, kind = parameter["name"], parameter["kind"]
        if kind.startswith("VAR_"):
            if kind not in (each["kind"] for each in now["parameters"]):
                yield f"{name} is gone"
        elif (found := current.pop(name, None)) is None:
            yield f"{name} is gone"
        elif found["kind"] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is passed in another way"
        elif kind in POSITIONAL and now["parameters"].index(found) != position:
            yield f"{name} has moved"
        elif parameter["default"] not in (None, found["default"]):
            yield f"{name} has another default"
    for name, added in current.items():
        if added["default"] is None and not added["kind"].startswith("VAR_"):
            yield f"{name} is new and required"


def signature(*parameters):
    fields = ("name", "default", "kind")
    described = [dict(zip(fields, (*each, "POSITIONAL_OR_KEYWORD"), strict=False)) for each in parameters]
    return {"is_async": False, "parameters": described}


@pytest.mark.parametrize(
    ("now", "problems"),
    [
        (signature(("a", None), ("b", "1"), ("c", "2")), []),
        (signature(("a", None)), ["b is gone"]),
        (signature(("a", None), ("c", "2"), ("b", "1")), ["b has moved"]),
        (signature(("a", None), ("b", "2")), ["b has another default"]),
        (signature(("a", None), ("b", "1", "KEYWORD_ONLY")), ["b is passed in another way"]),
        (signature(("a", None), ("b", "1"), ("c", None, "KEYWORD_ONLY")), ["c is new and required"]),
    ],
)
def test_a_broken_signature_would_be_noticed(now, problems):
    assert list(broken_calls(signature(("a", None), ("b", "1")), now)) == problems


def test_public_names_remain_and_their_arguments_are_only_added_to(surfaces):
    before, now = (surface["python"] for surface in surfaces)
    assert before["agentkit.InvocationContext.emit"] and before["agentkit.AgentKitClient.sessions.fork"]
    assert before.keys() - now.keys() == set()
    problems = [f"{name}: {why}" for name, was in before.items() if was for why in broken_calls(was, now[name])]
    assert problems == []


def test_a_step_keeps_no_keyword_for_itself(surfaces):
    """It passes them all on to its function, so even an optional one would change what a program does."""
    before, now = (surface["python"]["agentkit.InvocationContext.step"] for surface in surfaces)
    assert now == before


def still_accepts(before, now):
    """Whether an option or argument takes all that it took."""
    same = all(now[trait] == before[trait] for trait in before.keys() - {"required", "choices"})
    choices_remain = not now["choices"] or set() < set(before["choices"]) <= set(now["choices"])
    return same and choices_remain and now["required"] <= before["required"]


def test_commands_keep_their_options_and_arguments_and_require_no_new_ones(surfaces):
    before, now = (surface["commands"] for surface in surfaces)
    assert "--older-than" in before["agentkit purge"]["options"]
    assert before.keys() - now.keys() == set()
    for command in before:
        were, are = (
            {**each["options"], **dict(enumerate(each["arguments"]))} for each in (before[command], now[command])
        )
        assert [name for name in were if name not in are or not still_accepts(were[name], are[name])] == [], command
        assert [name for name in are.keys() - were.keys() if are[name]["required"]] == [], command


def test_routes_remain(surfaces):
    before, now = (set(surface["routes"]) for surface in surfaces)
    assert "POST /api/invocations" in before
    assert before - now == set()


def test_settings_remain(released_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [name for row in released_page("configuration.md").rows("Settings") for name in quoted(row[0])]
    assert "stale_after" in names
    DurableAgentServer(**dict.fromkeys(names))
    with pytest.raises(TypeError, match="no_such_setting"):
        DurableAgentServer(no_such_setting=None)


def test_the_public_modules_that_a_bare_import_gave_are_still_there(old, new, tmp_path):
    program = "import agentkit; print(agentkit.errors.SetupError.__name__, agentkit.api.access.OPEN)"
    assert new.run("-c", program, cwd=tmp_path) == old.run("-c", program, cwd=tmp_path)


def test_a_schema_that_differs_from_the_releases_has_a_higher_format(released_files):
    """Two releases of one format would each replace the other's functions."""

    def files(root):
        paths = (path for name in ("sql", "migrations") for path in root.glob(f"{name}/**/*.sql"))
        return {path.relative_to(root): path.read_text() for path in paths}

    assert schema.FORMAT > release.FORMAT or files(ROOT) == files(released_files)
