"""Plans a deploy. Planning only reads, and makes every refusal it can before the first step changes anything."""

from collections.abc import Iterator
from functools import cached_property

from databricks.sdk import WorkspaceClient
from databricks.sdk.service.apps import App, ComputeState

from agentkit.config.project import Project
from agentkit.databricks.tools import user_scopes
from agentkit.deploy import apps, databases, folders
from agentkit.deploy.bundle import build_bundle, has_health_check
from agentkit.deploy.databases import LakebaseDatabase
from agentkit.deploy.names import project_of, schema_of
from agentkit.deploy.schemas import Schemas, app_variables
from agentkit.deploy.steps import Step
from agentkit.errors import SetupError


def files_for(project: Project, name: str, *, with_database: bool = False) -> dict[str, bytes]:
    """A custom server is connected to a database only if it was given one."""
    if project.agent.server == "custom" and not with_database:
        return build_bundle(project, [])
    values = [{"name": key, "value": value} for key, value in app_variables(name).items()]
    return build_bundle(project, [*values, {"name": "LAKEBASE_ENDPOINT", "valueFrom": apps.RESOURCE}])


class Rollout:
    """`steps` bring the deployment from whatever state it is in to serving `files`."""

    def __init__(
        self,
        client: WorkspaceClient,
        project: Project,
        name: str,
        files: dict[str, bytes],
        *,
        database: str | None,
        allow_scopes: bool,
    ) -> None:
        self._client, self._name, self._files = client, name, files
        self._server, self._scopes, self._forward = project.agent.server, user_scopes(project), project.acts_as_user
        self._user = str(client.current_user.me().user_name)
        self._app = apps.find(client, name)
        if self._app:
            self._require_same_kind(self._app)
            if not allow_scopes:
                self._require_no_new_access(self._app)
        self._chosen = self._choose_database(database)
        self._has_database = self._server == "agentkit" or self._chosen is not None
        if self._server == "custom" and self._has_database:
            self._files = files_for(project, name, with_database=True)
        self.steps = [*self._database_steps(), *self._app_steps()]
        self.url: str | None = None

    def _require_same_kind(self, app: App) -> None:
        if apps.compute_of(app) == ComputeState.DELETING:
            raise SetupError(f'The app "{app.name}" is being deleted. Deploy again once it has gone.')
        if apps.server_of(app) != self._server:
            raise SetupError(
                f'"{app.name}" was deployed with server = "{apps.server_of(app)}", and agent.toml now says '
                f'"{self._server}". Deploy under another name, or first run `agentkit deployments delete {app.name}`.'
            )

    def _require_no_new_access(self, app: App) -> None:
        if access := self._new_access(app):
            raise SetupError(
                f'This would let the existing app "{app.name}" do more as its users: {access}. '
                "If that is intended, add --allow-user-scope-update."
            )

    def _new_access(self, app: App | None) -> str:
        """Describes it for the user, or is empty if there is none."""
        changes = []
        if self._forward and (app is None or apps.withholds_tokens(app)):
            changes.append("turn on user authorization")
        if scopes := apps.missing_scopes(app, self._scopes) if app else self._scopes:
            changes.append(f"request the scopes {', '.join(scopes)}")
        return " and ".join(changes)

    def _choose_database(self, typed: str | None) -> LakebaseDatabase | None:
        """The database that was named, now or at the first deploy. None stands for one that AgentKit provides."""
        attached = apps.database_of(self._app) if self._app else None
        if typed is None:
            return databases.locate(self._client, attached) if attached else None
        named = databases.locate(self._client, typed)
        if attached and named.name != attached:
            raise SetupError(
                f'"{self._name}" keeps its state in {attached}, which a move to {named.name} would leave behind. '
                f"Deploy under another name, or first run `agentkit deployments delete {self._name}`."
            )
        return named

    @cached_property
    def _database(self) -> LakebaseDatabase:
        return self._chosen or databases.wait_until_provided(self._client, self._name)

    @property
    def _attached(self) -> LakebaseDatabase | None:
        return self._database if self._has_database else None

    @cached_property
    def _schemas(self) -> Schemas:
        return Schemas(self._client, self._database, self._user, self._name)

    def _database_steps(self) -> Iterator[Step]:
        if not self._has_database:
            return
        client, name = self._client, self._name
        place = self._chosen.name if self._chosen else project_of(name)
        if not (self._chosen or databases.is_provided(client, name)):
            databases.require_free_project_name(client, name)
            yield Step(f"Create the Lakebase project {place}", lambda: databases.provide(client, name))
        # Before the app, so that a database which will not do is never attached to it.
        yield Step(f"Prepare the schema {schema_of(name)} in {place}", lambda: self._schemas.create())

    def _app_steps(self) -> Iterator[Step]:
        client, name, app = self._client, self._name, self._app
        folder = folders.folder_of(self._user, name)
        access = self._new_access(app)
        if app is None:
            yield Step(f"Create the app {name}" + (access and f": {access}"), self._create)
        size = f"{len(self._files):,} files ({sum(map(len, self._files.values())) / 1e6:.1f} MB)"
        yield Step(f"Upload {size} to {folder}", lambda: self._upload(folder))
        # After the upload, because an update may stop the app.
        if app and (access or (self._has_database and not apps.database_of(app))):
            restart = ", which restarts it" if self._forward and apps.withholds_tokens(app) else ""
            yield Step(f"Update the app {name}{restart}: {access or 'attach the database'}", self._update)
        schemas = ", and give the app its schemas" if self._has_database else ""
        yield Step(f"Start the app's compute if need be{schemas}", self._start)
        health_path = "/readyz" if self._server == "agentkit" and not has_health_check(self._files) else None
        check = f"wait until {health_path} answers" if health_path else "wait until it runs"
        yield Step(f"Deploy the code, and {check}", lambda: apps.release(client, name, folder, health_path))

    def _create(self) -> None:
        apps.create(
            self._client, self._name, self._attached, server=self._server, scopes=self._scopes, forward=self._forward
        )

    def _update(self) -> None:
        apps.update(self._client, self._name, self._attached, scopes=self._scopes, forward=self._forward)

    def _upload(self, folder: str) -> None:
        apps.wait_for_earlier_deployment(self._client, self._name)  # it may still be reading the folder
        folders.upload(self._client, folder, self._files)

    def _start(self) -> None:
        app = apps.start(self._client, self._name)
        if self._has_database:
            self._schemas.admit(str(app.service_principal_client_id))
        self.url = app.url
