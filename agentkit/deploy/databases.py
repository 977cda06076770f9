"""Finds a deployment's Lakebase database, and creates or deletes the project that AgentKit provides."""

import re
from dataclasses import dataclass
from itertools import islice

from databricks.sdk import WorkspaceClient
from databricks.sdk.service import postgres
from psycopg.conninfo import conninfo_to_dict

from agentkit.databricks.lakebase import find_endpoint, is_lakebase_host
from agentkit.deploy.names import project_of
from agentkit.deploy.steps import if_found, wait_for
from agentkit.errors import SetupError
from agentkit.settings import Settings

_TAG = "agentkit-deployment"
_RESOURCE = re.compile(r"(?P<branch>(?P<project>projects/[\w-]+)(/branches/[\w-]+)?)(?P<database>/databases/[\w-]+)?")
_DEFAULT_DATABASE = "databricks_postgres"


@dataclass(frozen=True)
class LakebaseDatabase:
    name: str  # projects/P/branches/B/databases/D
    endpoint: str
    host: str
    postgres_name: str

    @property
    def branch(self) -> str:
        return self.name.partition("/databases/")[0]

    @property
    def project(self) -> str:
        return self.name.partition("/branches/")[0]


def locate(client: WorkspaceClient, typed: str) -> LakebaseDatabase:
    """The database that a connection string or the name of a project, a branch or a database stands for."""
    resource = _RESOURCE.fullmatch(typed.strip().strip("/"))
    if resource is None:
        return _at_address(client, typed)
    branch = resource["branch"]
    if branch == resource["project"]:
        status = client.postgres.get_project(branch).status
        if not (status and status.default_branch):
            raise SetupError(f"{branch} has no default branch. Name one: {branch}/branches/BRANCH.")
        branch = status.default_branch
    return _in_branch(client, branch, resource["database"] and branch + resource["database"])


def is_provided(client: WorkspaceClient, name: str) -> bool:
    """Whether there is a project that AgentKit created for this deployment. Its name alone proves nothing."""
    project = if_found(lambda: client.postgres.get_project(project_of(name)))
    if project is None or project.delete_time or project.status is None:
        return False
    return postgres.ProjectCustomTag(key=_TAG, value=name) in (project.status.custom_tags or [])


def require_free_project_name(client: WorkspaceClient, name: str) -> None:
    project = project_of(name)
    if taken := if_found(lambda: client.postgres.get_project(project)):
        if taken.delete_time:
            raise SetupError(f"{project} was deleted, but its name is still reserved. Restore it or purge it.")
        raise SetupError(
            f"The Lakebase project {project} was not created by AgentKit. Use it with --database {project}, "
            "or deploy under another name."
        )


def provide(client: WorkspaceClient, name: str) -> None:
    spec = postgres.ProjectSpec(
        display_name=f"AgentKit {name}", custom_tags=[postgres.ProjectCustomTag(key=_TAG, value=name)]
    )
    project_id = project_of(name).removeprefix("projects/")
    _finish(client, client.postgres.create_project(postgres.Project(spec=spec), project_id).name())


def wait_until_provided(client: WorkspaceClient, name: str) -> LakebaseDatabase:
    """A project shows before its parts do, and the deploy that began it may have been interrupted."""
    project = project_of(name)

    def has_parts() -> bool:
        status = client.postgres.get_project(project).status
        branch = status and status.default_branch
        return bool(branch and any(client.postgres.list_databases(branch)) and _writable(client, branch))

    wait_for(project, has_parts)
    return locate(client, project)


def is_alone_in_project(client: WorkspaceClient, database: LakebaseDatabase) -> bool:
    branches = client.postgres.list_branches(database.project)
    databases = client.postgres.list_databases(database.branch)
    return len(list(islice(branches, 2))) == len(list(islice(databases, 2))) == 1


def delete_provided(client: WorkspaceClient, name: str) -> None:
    # Without a purge the data would stay for a week, and the name could not be deployed again.
    _finish(client, client.postgres.delete_project(project_of(name), purge=True).name())


def _finish(client: WorkspaceClient, name: str) -> None:
    def outcome() -> postgres.Operation | None:
        operation = client.postgres.get_operation(name)
        return operation if operation.done else None

    if error := wait_for("Lakebase", outcome).error:
        raise SetupError(f"Lakebase failed: {error.message}")


def _at_address(client: WorkspaceClient, typed: str) -> LakebaseDatabase:
    parts = conninfo_to_dict(Settings(database_url=typed).conninfo) if re.search("://|=", typed) else {}
    host = str(parts.get("host", ""))
    if not is_lakebase_host(host):
        raise SetupError("--database takes a Lakebase connection string, or projects/P[/branches/B[/databases/D]].")
    branch, found, _ = find_endpoint(client, host).partition("/endpoints/")
    if not found:
        raise SetupError(f"{host} is a database instance of the older kind. A deployment needs a Lakebase project.")
    return _in_branch(client, branch, str(parts.get("dbname", "")))


def _in_branch(client: WorkspaceClient, branch: str, wanted: str | None) -> LakebaseDatabase:
    """`wanted` is a database's name in the API or in Postgres."""
    known = {
        str(each.name): str(each.status.postgres_database)
        for each in client.postgres.list_databases(branch)
        if each.status
    }
    matches = [name for name, inside in known.items() if (wanted or _DEFAULT_DATABASE) in (name, inside)]
    if not wanted and len(known) == 1:
        matches = list(known)
    if not matches:
        raise SetupError(
            f"{branch} has no database {wanted or _DEFAULT_DATABASE}. It has: {', '.join(known) or 'none'}."
        )
    writable = _writable(client, branch)
    if not writable:
        raise SetupError(f"{branch} has no read-write endpoint. Add a compute to it in Lakebase.")
    endpoint, host = writable.popitem()
    return LakebaseDatabase(name=matches[0], endpoint=endpoint, host=host, postgres_name=known[matches[0]])


def _writable(client: WorkspaceClient, branch: str) -> dict[str, str]:
    """Hosts by endpoint."""
    return {
        str(each.name): status.hosts.host
        for each in client.postgres.list_endpoints(branch)
        if (status := each.status) and status.hosts and status.hosts.host
        if status.endpoint_type == postgres.EndpointType.ENDPOINT_TYPE_READ_WRITE
    }
