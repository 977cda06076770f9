"""Every link leads somewhere, every example has a test, and the reference tables agree with the code."""

import ast
import importlib.util
import re
from pathlib import Path
from symtable import symtable
from urllib.parse import unquote, urlsplit

import pytest

from agentkit.settings import NAMES
from tests.docs.pages import BLOCKS, PAGES, Block, quoted
from tests.docs.test_commands import is_only_parsed
from tests.support.servers import ROOT


def blocks_used_by(path):
    """Those that a test module keeps in constants, alone or in a tuple, and that its functions use."""
    source = path.read_text(encoding="utf-8")
    if "tests.docs.pages" not in source:
        return set()
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    used = {node.id for function in functions for node in ast.walk(function) if isinstance(node, ast.Name)}
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    constants = (value if isinstance(value, tuple) else [value] for name, value in vars(module).items() if name in used)
    return {value for values in constants for value in values if isinstance(value, Block)}


def public_names():
    return {quoted(module)[0]: set(quoted(names)) for module, names in PAGES["handlers.md"].rows("Public names")}


def test_every_block_has_a_test():
    tested = set().union(*map(blocks_used_by, ROOT.glob("tests/**/test_*.py")))
    assert [str(block) for block in BLOCKS if block not in tested and not is_only_parsed(block)] == []


@pytest.mark.parametrize("name", PAGES)
def test_relative_links_and_their_anchors_resolve(name):
    page, by_path = PAGES[name], {page.path.resolve(): page for page in PAGES.values()}
    for link in map(urlsplit, page.links):
        if not link.scheme:
            target = (page.path.parent / unquote(link.path) if link.path else page.path).resolve()
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in by_path[target].anchors, link.geturl()


def test_the_readme_links_to_every_page():
    paths = {page.path.relative_to(ROOT).as_posix() for page in PAGES.values()}
    assert paths - set(PAGES["README.md"].links) == {"README.md"}


def test_the_table_of_settings_has_them_all():
    assert {name for row in PAGES["configuration.md"].rows("Settings") for name in quoted(row[0])} == NAMES


def test_every_error_code_in_the_source_is_listed():
    source = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("agentkit/**/*.py"))
    codes = set(re.findall(r'(?:Error\(\s*|"code": |"code"\) or |problem, )"([A-Z][A-Z_]+)"', source))
    assert {"FORBIDDEN", "STALE_INTERRUPT", "AGENT_ERROR", "UNSUPPORTED_PARAMETER"} <= codes
    rows = PAGES["http-api.md"].rows("Errors") + PAGES["client.md"].rows("Errors")
    assert codes - {code for row in rows for code in quoted(row[1])} == set()


@pytest.mark.parametrize("name", public_names())
def test_the_public_names_exist_and_include_all_that_their_module_exports(name):
    # Read, not imported: the frameworks take seconds to load.
    source = Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8")
    listed = public_names()[name]
    assert listed <= set(symtable(source, name, "exec").get_identifiers())
    exported = re.search(r"^__all__ = (\[.*?\])", source, re.MULTILINE | re.DOTALL)
    assert not exported or set(ast.literal_eval(exported[1])) <= listed


def test_examples_and_templates_import_only_public_names():
    templates = [path.read_text(encoding="utf-8") for path in ROOT.glob("agentkit/templates/**/*.py.tmpl")]
    source = "\n".join([*templates, *(block.code for block in BLOCKS)])
    imports = re.findall(r"^from (agentkit\S*) import (.+)", source, re.MULTILINE)
    assert imports
    public = public_names()
    for module, names in imports:
        assert set(names.split(", ")) <= public.get(module, set()), module
