"""Which checks there are, in which order, and what each of them needs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from agentkit.config.project import FILE_NAME, Project, Tool, find_project
from agentkit.doctor import database, model, schemas, tools, workspace
from agentkit.doctor.checks import Absent, Checks, Skip
from agentkit.doctor.reader import Reader
from agentkit.errors import SetupError
from agentkit.settings import Settings, read_variable
from agentkit.store.connections.target import Target
from agentkit.store.migrations.schema import Schema

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

_REACH_THE_DATABASE = "Check DATABASE_URL, and that no firewall drops the traffic."
_OF_THE_SERVER: dict[str, Callable[[Reader], str]] = {
    "version": database.version,
    "role": database.role,
    "writes": database.writable,
    "connections": database.connections,
    "pooler": database.pooler,
    "notifications": database.notifications,
    "round trip": database.round_trip,
}


class Examination:
    """Keeps what one check finds for those that need it.

    `find_settings` also finds the database of a running `agentkit dev`, which keeps it in the folder `dev_folder`.
    """

    _project: Project
    _settings: Settings
    _client: "WorkspaceClient"
    _reader: Reader

    def __init__(self, checks: Checks, find_settings: Callable[[], Settings], dev_folder: str) -> None:
        self._checks = checks
        self._find_settings = find_settings
        self._dev_folder = dev_folder
        self._tools: tuple[Tool, ...] = ()
        self._acts_as_user = self._model_is_on_databricks = self._database_needs_sign_in = False

    def run(self) -> None:
        run = self._checks.run
        run("project", self._read_project)
        run("settings", self._read_settings, needs="project")
        run("sign-in", self._sign_in, needs="project", if_silent=workspace.IF_SILENT)
        self._run_on_database()
        run(
            "model",
            self._ask_model,
            needs="sign-in" if self._model_is_on_databricks else "project",
            if_silent="The model may still be starting. If not, check its address.",
        )
        if self._acts_as_user:
            run("scopes", lambda: tools.scopes(self._project))
        for tool in self._tools:
            run(f"tool {tool.name}", partial(self._list, tool), needs="sign-in", if_silent="Its server may be down.")

    def _run_on_database(self) -> None:
        run = partial(self._checks.run, if_silent=_REACH_THE_DATABASE)
        run("database", self._connect, needs="sign-in" if self._database_needs_sign_in else "settings")
        for name, check in _OF_THE_SERVER.items():
            run(name, partial(self._with_reader, check), needs="database")
        for prefix, schema_of in (("", Schema.of_runtime), ("memory ", Schema.of_memory)):
            run(f"{prefix}grants", partial(self._on_schema, schemas.grants, schema_of), needs="database")
            run(f"{prefix}schema", partial(self._on_schema, schemas.state, schema_of), needs=f"{prefix}grants")
        run("agent name", partial(self._with_reader, schemas.agent_name), needs="schema")
        if hasattr(self, "_reader"):
            self._reader.close()

    def _read_project(self) -> str:
        self._project = find_project()
        self._tools, self._acts_as_user = self._project.tools, self._project.acts_as_user
        self._model_is_on_databricks = model.is_on_databricks()
        for name in workspace.SECRET_VARIABLES:
            self._checks.hide(read_variable(name))
        return str(self._project.root / FILE_NAME) if self._has_file else f"No {FILE_NAME}, so the defaults apply"

    def _read_settings(self) -> str:
        self._settings = self._find_settings()
        with suppress(SetupError):  # the check of the database meets it again, and reports it
            self._database_needs_sign_in = Target(self._settings).passwords is not None
        return f'The agent "{self._settings.name}", in the schema "{self._settings.schema_name}"'

    def _sign_in(self) -> str:
        if not (self._database_needs_sign_in or self._model_is_on_databricks or workspace.is_called_for(self._project)):
            raise Skip("Nothing here uses Databricks. To check a workspace, give --profile.")
        self._client, user = workspace.sign_in(self._checks.hide)
        return f"{user} at {self._client.config.host} ({self._client.config.auth_type})"

    def _connect(self) -> str:
        is_configured = Settings().has_database
        if not is_configured and self._project.agent.server == "custom":
            raise Skip("None is configured, and a custom server needs none.")
        try:
            self._reader = Reader(self._settings)
        except SetupError:
            if is_configured or not (self._has_file or (self._project.root / self._dev_folder).is_dir()):
                raise
            raise Absent(
                "None is configured, and the private one of `agentkit dev` is not running. To check that one, run "
                "this again while `agentkit dev` runs. For `agentkit serve`, set DATABASE_URL."
            ) from None
        return database.address(self._reader) + ("" if is_configured else "; the private one of `agentkit dev`")

    def _with_reader(self, check: Callable[[Reader], str]) -> str:
        return check(self._reader)

    def _on_schema(self, check: Callable[[Reader, Schema], str], schema_of: Callable[[Settings], Schema]) -> str:
        return check(self._reader, schema_of(self._settings))

    def _ask_model(self) -> str:
        if self._model_is_on_databricks:
            model.look_up(self._client)
        return model.check(self._project, self._checks.hide)

    def _list(self, tool: Tool) -> str:
        return tools.check(self._client, tool)

    @property
    def _has_file(self) -> bool:
        return (self._project.root / FILE_NAME).is_file()
