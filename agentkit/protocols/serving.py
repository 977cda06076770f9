"""Adds the routes of the protocols that the setting `protocols` lists."""

from importlib import import_module
from importlib.util import find_spec

from litestar import Litestar

from agentkit.errors import SetupError
from agentkit.settings import Settings

_NEEDS = {"ag-ui": "ag_ui", "mcp": "mcp", "a2a": "a2a"}
"""By protocol, the package that its extra of the same name installs."""


def require_extras(settings: Settings) -> None:
    if missing := [name for name in settings.protocols if name in _NEEDS and not find_spec(_NEEDS[name])]:
        raise SetupError(
            f"The setting protocols lists {' and '.join(missing)}, which needs more packages. Add "
            f"durable-agentkit[{','.join(missing)}] to your project's dependencies."
        )


def register(app: Litestar, settings: Settings) -> None:
    """Each route gives way to one of the program's own."""
    for name in dict.fromkeys(settings.protocols):
        import_module(f"agentkit.protocols.{name.replace('-', '_')}.routes").register(app, settings)
