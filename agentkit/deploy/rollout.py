"""Plans a deploy. Planning only reads, and makes every refusal it can before the first step changes anything."""

from collections.abc import Iterator
from functools import cached_property, partial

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
        self._server, self._scopes, self._as_users = project.agent.server, user_scopes(project), project.acts_as_user
        self._user = str(client.current_user.me().user_name)
        self._app = apps.find(client, name)
        waiting = []
        if self._app and apps.compute_of(self._app) == ComputeState.DELETING:
            waiting = [Step(f"Wait until the old app {name} is deleted", lambda: apps.wait_until_gone(client, name))]
            self._app = None
        if self._app:
            self._require_same_kind(self._app)
            self._require_tokens(self._app)
            if not allow_scopes:
                self._require_no_new_access(self._app)
        self._chosen = self._choose_database(database)
        self._has_database = self._server == "agentkit" or self._chosen is not None
        if self._server == "custom" and self._has_database:
            self._files = files_for(project, name, with_database=True)
        self.steps = [*waiting, *self._plan()]
        self.app = self._app  # as it was last seen

    def _require_same_kind(self, app: App) -> None:
        if apps.server_of(app) != self._server:
            raise SetupError(
                f'"{app.name}" was deployed with server = "{apps.server_of(app)}", and agent.toml now says '
                f'"{self._server}". Deploy under another name, or first run `agentkit deployments delete {app.name}`.'
            )

    def _require_tokens(self, app: App) -> None:
        """Some workspaces refuse an update of this field, and some do not show it."""
        if self._as_users and app.forward_user_access_token is False:
            raise SetupError(
                f'The app "{app.name}" is set not to get its users\' tokens, which user authorization needs. Turn on '
                "its forward_user_access_token and stop it, then deploy again. Or deploy under another name."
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
        if self._as_users and not (app and apps.acts_as_users(app)):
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

    def _plan(self) -> Iterator[Step]:
        client, name, app = self._client, self._name, self._app
        access = self._new_access(app)
        create = f"Create the app {name}" + (access and f": {access}")
        place = self._chosen.name if self._chosen else project_of(name)
        is_new = self._has_database and not (self._chosen or databases.is_provided(client, name))
        if is_new:
            databases.require_free_project_name(client, name)
            if app is None:  # Apps judges the name, the scopes and its quota before there is a project to pay for
                yield Step(create, partial(self._create, attach=False))
            yield Step(f"Create the Lakebase project {place}", lambda: databases.provide(client, name))
        if self._has_database:
            # This comes first so that a database which will not do is never attached to the app.
            yield Step(f"Prepare the schema {schema_of(name)} in {place}", lambda: self._schemas.create())
        if app is None and not is_new:
            yield Step(create, partial(self._create, attach=True))
        elif app and access:
            yield Step(f"Update the app {name}: {access}", self._update)
        elif self._has_database and not (app and apps.database_of(app)):
            yield Step(f"Update the app {name}: attach the database", self._update)
        yield from self._code_steps()

    def _code_steps(self) -> Iterator[Step]:
        client, name = self._client, self._name
        folder = folders.folder_of(self._user, name)
        size = f"{len(self._files):,} files ({sum(map(len, self._files.values())) / 1e6:.1f} MB)"
        yield Step(f"Upload {size} to {folder}", lambda: self._upload(folder))
        schemas = ", and give the app its schemas" if self._has_database else ""
        yield Step(f"Start the app's compute if need be{schemas}", self._start)
        health_path = "/readyz" if self._server == "agentkit" and not has_health_check(self._files) else None
        check = f"wait until {health_path} answers" if health_path else "wait until it runs"
        yield Step(f"Deploy the code, and {check}", lambda: apps.release(client, name, folder, health_path))

    def _create(self, *, attach: bool) -> None:
        database = self._attached if attach else None
        apps.create(
            self._client, self._name, database, server=self._server, scopes=self._scopes, as_users=self._as_users
        )

    def _update(self) -> None:
        apps.update(self._client, self._name, self._attached, scopes=self._scopes, as_users=self._as_users)

    def _upload(self, folder: str) -> None:
        apps.wait_for_earlier_deployment(self._client, self._name)  # it may still be reading the folder
        folders.upload(self._client, folder, self._files)

    def _start(self) -> None:
        app = apps.start(self._client, self._name)
        if self._has_database:
            self._schemas.admit(str(app.service_principal_client_id))
        self.app = app
