"""A pytest plugin that decides which tests run, and in which order."""

import gc
from collections.abc import Generator

import pytest

# These start first, so that no worker is left with a long file while the others have nothing to do.
LONGEST = (
    "tests/frameworks/test_langgraph.py",
    "tests/upgrade/test_manual.py",
    "tests/test_bench.py",
    "tests/console/test_runs_page.py",
    "tests/console/test_overviews.py",
    "tests/cli/test_init.py",
    "tests/responses/test_clients.py",
    "tests/frameworks/test_openai.py",
    "tests/sql/test_plans.py",
    "tests/databricks/test_end_to_end.py",
    "tests/cli/test_dev.py",
    "tests/test_install.py",
    "tests/frameworks/test_tools_down.py",
    "tests/protocols/test_web_example.py",
    "tests/test_chaos.py",
    "tests/upgrade/test_chats.py",
    "tests/databricks/test_signing_in.py",
    "tests/sql/test_submit.py",
    "tests/engine/test_crashes.py",
    "tests/engine/test_budgets.py",
    "tests/api/test_conformance.py",
    "tests/sql/test_wait_races.py",
    "tests/engine/test_connections.py",
    "tests/upgrade/test_surface.py",
    "tests/store/test_revisions.py",
    "tests/engine/test_sick_database.py",
    "tests/client/test_faults.py",
    "tests/waiting/test_waits.py",
    "tests/engine/test_outages.py",
    "tests/testing/test_isolation.py",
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
