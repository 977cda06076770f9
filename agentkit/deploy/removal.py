"""Plans a deletion. The app, which knows where the rest is, outlasts everything that cannot be found without it."""

from collections.abc import Iterator
from functools import partial

from databricks.sdk import WorkspaceClient
from databricks.sdk.errors import PermissionDenied

from agentkit.deploy import apps, databases, folders
from agentkit.deploy.databases import LakebaseDatabase
from agentkit.deploy.names import project_of
from agentkit.deploy.schemas import Schemas
from agentkit.deploy.steps import Step, if_found
from agentkit.errors import SetupError


class Removal:
    """`steps` delete the deployment, or what is left of it. `kept` says what they leave."""

    def __init__(self, client: WorkspaceClient, name: str, *, database: str | None, memory: bool) -> None:
        self._client, self._name, self._memory = client, name, memory
        self._user = str(client.current_user.me().user_name)
        self._app = apps.find(client, name)
        self._is_provided = databases.is_provided(client, name)
        self.kept: list[str] = []
        found = self._find_database(database)
        of_schemas, of_project = self._plan_data(found) if found else ([], [])
        if self._app:
            stop = Step(f"Stop the app {name}", lambda: if_found(partial(apps.stop, client, name)))
            delete = Step(f"Delete the app {name} and its service principal", self._delete_app)
            self.steps = [stop, *of_schemas, *self._source_steps(), delete, *of_project]
        else:
            self.steps = [*of_schemas, *of_project]
        if not self.steps:
            hint = "`agentkit deployments list` shows those there are."
            raise SetupError(" ".join([f'There is no deployment "{name}".', *(self.kept or [hint])]))

    def _find_database(self, typed: str | None) -> LakebaseDatabase | None:
        attached = apps.database_of(self._app) if self._app else None
        if typed is not None:
            named = databases.locate(self._client, typed)
            if attached and named.name != attached:
                raise SetupError(f'"{self._name}" keeps its state in {attached}. Leave out --database.')
            return named
        if attached:
            # A database that somebody has deleted must not make its app undeletable.
            exists = if_found(lambda: self._client.postgres.get_database(attached))
            return databases.locate(self._client, attached) if exists else None
        return databases.locate(self._client, project_of(self._name)) if self._is_provided else None

    def _plan_data(self, database: LakebaseDatabase) -> tuple[list[Step], list[Step]]:
        """The steps to take before the app is deleted, and those to take after."""
        schemas = Schemas(self._client, database, self._user, self._name)
        schemas.require_right_to_drop()
        existing = schemas.existing()
        contents = {schemas.runtime: "invocations and events", schemas.memory: "transcripts and memories"}
        doomed = [f"{each} ({contents[each]})" for each in existing if self._memory or each == schemas.runtime]
        principal = self._app.service_principal_client_id if self._app else None
        drop = partial(schemas.drop, memory=self._memory, principal=principal)
        before = [Step(f"Drop {' and '.join(doomed)} from {database.name}", drop)] if doomed else []

        is_ours = self._is_provided and database.project == project_of(self._name)
        if self._memory and is_ours:
            if databases.is_alone_in_project(self._client, database) and not schemas.have_neighbours():
                delete = partial(databases.delete_provided, self._client, self._name)
                return before, [Step(f"Delete the Lakebase project {database.project} for good", delete)]
            self.kept.append(f"{database.project} stays, because it holds more than this deployment.")
        elif not self._memory and (is_ours or schemas.memory in existing):
            option = "" if is_ours else f" --database {database.name}"
            self.kept.append(
                f"Transcripts and memories stay in {database.name}. `agentkit deploy {self._name}{option}` uses them "
                f"again, and `agentkit deployments delete {self._name}{option} --delete-memory` deletes them."
            )
        return before, []

    def _delete_app(self) -> None:
        if not apps.delete(self._client, self._name):
            self.kept.append(
                "Databricks is still removing the app, which can take 20 minutes. Until then `agentkit deployments "
                "list` shows it as deleting, and a deploy of that name waits for it."
            )

    def _source_steps(self) -> Iterator[Step]:
        paths = {folders.folder_of(self._user, self._name)}
        # Somebody else may have deployed last. A folder that was deployed by other means is not ours to delete.
        last = self._app.default_source_code_path if self._app else None
        if last and folders.is_folder_of(last, self._name):
            paths.add(last)
        for folder in sorted(paths):
            yield Step(f"Delete the folder {folder}", partial(self._remove_folder, folder))

    def _remove_folder(self, folder: str) -> None:
        try:
            folders.remove(self._client, folder)
        except PermissionDenied:
            self.kept.append(f"{folder} stays, because you may not delete it.")
