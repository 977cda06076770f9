"""What other agents are told of ours."""

from typing import Any, cast

from litestar import Litestar


def description_of(app: Litestar, agent_name: str | None) -> str:
    """The first paragraph of its invoke handler's docstring, or else a sentence with its name.

    `agent_name` is None or empty for the application's own handlers.
    """
    server = cast(Any, app)
    summary: str = server._team.summary_of(agent_name or "")
    return summary or f"The agent {agent_name or server.settings.name}."
