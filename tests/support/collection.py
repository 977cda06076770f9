"""A pytest plugin that decides which tests run, and in which order."""

import gc
from collections.abc import Generator

import pytest

# These start first, so that no worker is left with a long file while the others have nothing to do.
LONGEST = (
    "tests/upgrade/test_chats.py",
    "tests/upgrade/test_manual.py",
    "tests/responses/test_clients.py",
    "tests/protocols/test_web_example.py",
    "tests/cli/test_dev.py",
    "tests/console/test_chat.py",
    "tests/frameworks/test_langgraph.py",
    "tests/databricks/test_end_to_end.py",
    "tests/engine/test_crashes.py",
    "tests/engine/test_blame.py",
    "tests/engine/test_budgets.py",
    "tests/cli/test_init.py",
    "tests/engine/test_outages.py",
    "tests/test_install.py",
    "tests/test_bench.py",
    "tests/test_chaos.py",
    "tests/store/test_migrate.py",
    "tests/engine/test_connections.py",
    "tests/frameworks/test_openai.py",
    "tests/frameworks/test_tools_down.py",
    "tests/databricks/test_deploy_checks.py",
    "tests/cli/test_serve.py",
    "tests/client/test_faults.py",
    "tests/engine/test_drain.py",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, object, object]:
    """What collection imports stays for the whole run, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Slow tests are left out only of a run that chooses nothing: no path, no -k and no -m."""
    option = config.option
    if not (option.all or option.file_or_dir or option.keyword or option.markexpr):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    rank = {path: number for number, path in enumerate(LONGEST)}
    items.sort(key=lambda item: rank.get(item.nodeid.partition("::")[0], len(rank)))
