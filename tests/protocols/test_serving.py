"""A protocol whose extra is missing is named at startup."""

import sys

import pytest

from agentkit import DurableAgentServer
from agentkit.errors import SetupError

PACKAGES = {"ag-ui": "ag_ui", "mcp": "mcp", "a2a": "a2a"}


@pytest.fixture
def without_extras(monkeypatch):
    for package in PACKAGES.values():
        monkeypatch.setitem(sys.modules, package, None)  # Python's own way to make a package unimportable


@pytest.mark.parametrize("extra", PACKAGES)
def test_a_missing_extra_is_named(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, PACKAGES[extra], None)
    with pytest.raises(SetupError, match=rf"durable-agentkit\[{extra}\]"):
        DurableAgentServer(protocols=["ai-sdk", *PACKAGES])


def test_several_are_named_together(without_extras):
    with pytest.raises(SetupError, match=r"durable-agentkit\[ag-ui,mcp,a2a\]"):
        DurableAgentServer(protocols=list(PACKAGES))


def test_an_extra_that_is_not_listed_is_not_needed(without_extras):
    assert list(DurableAgentServer(protocols=["ai-sdk"]).settings.protocols) == ["ai-sdk"]
