"""`agent.toml`'s tools, and the command that edits them."""

import json

import httpx
import pytest
from click.testing import CliRunner

from agentkit.cli import main
from agentkit.config.project import find_project
from agentkit.databricks.tools import check_scopes, path_of, scopes_of, user_scopes
from agentkit.errors import SetupError
from tests.support.managed_tools import ManagedTools

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
COMMENTED = """\
# The support agent
[agent]
name = "support"  # also the app's name

# Sales questions
[[tools]]
name = "sales"
kind = "genie"
target = "01ef"

# Only for reports
[[tools]]
name = "sql"
kind = "sql"  # read-only
auth = "app"
"""


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "agent.toml"


def tools(*arguments, status=0):
    result = CliRunner().invoke(main, ["tools", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    ("arguments", "name", "path", "scope"),
    [
        ("genie", "genie", "/ai-gateway/mcp-services/system.ai.genie_one_mcp", "ai-gateway"),
        ("genie 01ef", "genie", "/api/2.0/mcp/genie/01ef", "genie"),
        ("SQL", "sql", "/api/2.0/mcp/sql", "sql"),
        ("ai-search main.docs.pages", "pages", "/api/2.0/mcp/ai-search/main/docs/pages", "vector-search"),
        ("uc-function `main`.`my-db`.`tax`", "tax", "/api/2.0/mcp/functions/main/my-db/tax", "mcp.functions"),
        ("mcp system.ai.dbsql", "dbsql", "/ai-gateway/mcp-services/system.ai.dbsql", "ai-gateway"),
        ("sandbox", "sandbox", "/ai-gateway/mcp-services/system.ai.sandbox", "ai-gateway"),
    ],
)
def test_a_tool_of_each_kind_acts_as_the_user_by_default(arguments, name, path, scope):
    assert "MCP_USER_AUTH_RECOVERY_UNSUPPORTED" in tools("add", *arguments.split())
    project = find_project()
    [tool] = project.tools
    assert (tool.name, path_of(tool), user_scopes(project), project.acts_as_user) == (name, path, [scope], True)
    check_scopes(project)


@pytest.mark.anyio
async def test_every_kind_is_at_an_address_that_takes_its_scope_and_no_other():
    for arguments in ("genie", "genie 01ef --name space", "sql", "ai-search a.b.c", "uc-function a.b.d", "sandbox"):
        tools("add", *arguments.split())

    async def status(path, scopes):
        headers = {"Authorization": f"Bearer {workspace.token_for('ann', scopes)}"}
        return (await http.post(workspace.url + path, json=INITIALIZE, headers=headers)).status_code

    with ManagedTools() as workspace:
        async with httpx.AsyncClient(headers={"Accept": "application/json, text/event-stream"}) as http:
            for tool in find_project().tools:
                assert await status(path_of(tool), scopes_of(tool)) == 200
                assert await status(path_of(tool), ["files"]) == 403
            assert await status("/api/2.0/mcp/genie", ["genie"]) == 404


def test_a_tool_that_acts_as_the_app_asks_for_no_scope():
    assert "RECOVERY" not in tools("add", "sql", "--auth", "app")
    assert (find_project().acts_as_user, user_scopes(find_project())) == (False, [])


def test_a_tools_own_scopes_replace_the_inferred_ones(file):
    file.write_text(
        'tools = [{name = "g", kind = "genie", scopes = ["mcp.genie"]}]\n[auth.user]\nadditional_api_scopes = ["files"]'
    )
    tools("add", "sql")
    assert user_scopes(find_project()) == ["files", "mcp.genie", "sql"]
    tools("remove", "g")
    assert user_scopes(find_project()) == ["files", "sql"]


def test_every_scope_that_apps_refuses_is_named_with_its_place_and_cure(file):
    file.write_text(
        'tools = [{name = "tax", kind = "sql", scopes = ["unity-catalog"]}]\n'
        '[auth.user]\nadditional_api_scopes = ["Vector_Search", "a-scope-of-next-year"]'
    )
    with pytest.raises(SetupError) as refusal:
        check_scopes(find_project())
    assert 'the tool "tax". Use mcp.functions' in str(refusal.value)
    assert "additional_api_scopes. Write it as vector-search." in str(refusal.value)
    assert "next-year" not in str(refusal.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_adding_then_removing_leaves_the_file_as_it_was(file, newline):
    before = COMMENTED.replace("\n", newline).encode()
    file.write_bytes(before)
    tools("add", "sandbox")
    assert file.read_bytes().startswith(before)
    assert [tool["name"] for tool in json.loads(tools("list", "--json"))] == ["sales", "sql", "sandbox"]
    tools("remove", "sandbox")
    assert file.read_bytes() == before


def test_removing_a_tool_keeps_the_comment_on_the_next(file):
    file.write_text(COMMENTED, encoding="utf-8-sig")
    tools("remove", "sales")
    assert file.read_text() == COMMENTED.replace('[[tools]]\nname = "sales"\nkind = "genie"\ntarget = "01ef"\n', "")
    assert tools("list").split() == ["NAME", "KIND", "TARGET", "AUTH", "SCOPES", "sql", "sql", "app"]


def test_adding_the_same_tool_again_changes_nothing(file):
    file.write_text(COMMENTED)
    assert "already has" in tools("add", "genie", "01ef", "--name", "sales")
    assert file.read_text() == COMMENTED


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["add", "sql"], 1, "give --name"),
        (["add", "uc-function", "main/db/tax"], 2, "catalog.schema.function"),
        (["add", "mcp"], 2, "system.ai.dbsql"),
        (["add", "sandbox", "--name", "my tool"], 2, "name: must be"),
        (["remove", "other"], 1, "The tools are: sales, sql"),
    ],
)
def test_a_refusal_leaves_the_file_alone(file, arguments, status, message):
    file.write_text(COMMENTED)
    assert message in tools(*arguments, status=status)
    assert file.read_text() == COMMENTED


def test_a_custom_server_takes_only_tools_that_act_as_the_app(file):
    file.write_text('[agent]\nserver = "custom"\n')
    assert 'agent.server: must be "agentkit"' in tools("add", "sql", status=1)
    tools("add", "sql", "--auth", "app")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[auth.user]\nrequierd = true", r"auth.user.requierd: unknown key \(the keys here are required, "),
        ("[auth]\nrequired = true", r"auth.required: unknown key \(the keys here are user\)"),
        ('[auth.user]\nrequired = "maybe"', "auth.user.required: "),
        ('[auth.user]\nadditional_api_scopes = "sql"', "auth.user.additional_api_scopes: must be a list"),
        ('[auth.user]\nadditional_api_scopes = ["sql, genie"]', r"additional_api_scopes\[0\]: .* one scope"),
        ('[agent]\nunavailable_tools = "ignore"', "agent.unavailable_tools: .*'fail' or 'skip'"),
        ('[tools]\nname = "t"', r"tools: must be tables headed \[\[tools\]\]"),
        ('[[tools]]\nname = "t"', r"tools\[0\].kind: Field required"),
        ('[[tools]]\nname = "t"\nkind = "sql"\nauth = "me"', r"tools\[0\].auth: .*'user' or 'app'"),
        ('[[tools]]\nname = "t"\nkind = "sql"\ntarget = "x"', r"tools\[0\].target: the kind sql takes no target"),
        ('[[tools]]\nname = "t"\nkind = "sql"\n' * 2, 'tools: more than one has the name "t"'),
        ('[agent]\nserver = "custom"\n[auth.user]\nrequired = true', "agent.server: "),
    ],
)
def test_a_mistake_is_named_by_its_key(file, text, message):
    file.write_text(text)
    with pytest.raises(SetupError, match=message):
        find_project()
