"""The app that runs a deployment. It is also the deployment's only record: nothing is kept on the user's machine."""

import re
from dataclasses import dataclass

from databricks.sdk import WorkspaceClient
from databricks.sdk.service import apps
from databricks.sdk.service.apps import App, AppDeploymentState, AppUpdateUpdateStatusUpdateState, ComputeState

from agentkit.deploy.databases import LakebaseDatabase
from agentkit.deploy.steps import if_found, wait_for
from agentkit.errors import SetupError

RESOURCE = "agentkit-database"

_MARK = "Deployed by AgentKit (server: {})"
_MARKED = re.compile(r"Deployed by AgentKit \(server: (\w+)\)")
_PASSING = (ComputeState.STARTING, ComputeState.STOPPING, ComputeState.UPDATING)


@dataclass(frozen=True)
class Deployment:
    name: str
    status: str
    server: str
    url: str | None
    database: str | None
    scopes: list[str]
    creator: str | None
    updated_at: str | None


def list_deployments(client: WorkspaceClient) -> list[Deployment]:
    return [
        Deployment(
            name=app.name,
            status=_status(app),
            server=server,
            url=app.url,
            database=database_of(app),
            scopes=app.user_api_scopes or [],
            creator=app.creator,
            updated_at=app.update_time,
        )
        for app in sorted(client.apps.list(), key=lambda app: app.name)
        if (server := server_of(app))
    ]


def find(client: WorkspaceClient, name: str) -> App | None:
    """The deployment's app. One of that name that is somebody else's work is refused."""
    app = if_found(lambda: client.apps.get(name))
    if app and not server_of(app):
        raise SetupError(
            f'The app "{name}" was not deployed by AgentKit, so AgentKit leaves it alone. Use another name. If you '
            f'only changed its description, put back "{_MARK.format("agentkit")}", or custom for a custom server.'
        )
    return app


def server_of(app: App) -> str | None:
    marked = _MARKED.search(app.description or "")
    return marked[1] if marked else None


def database_of(app: App) -> str | None:
    ours = (each.postgres for each in app.resources or [] if each.name == RESOURCE)
    return next((each.database for each in ours if each), None)


def compute_of(app: App) -> ComputeState | None:
    return app.compute_status.state if app.compute_status else None


def create(
    client: WorkspaceClient,
    name: str,
    database: LakebaseDatabase | None,
    *,
    server: str,
    scopes: list[str],
    forward: bool,
) -> None:
    app = App(
        name=name,
        description=_MARK.format(server),
        resources=[_resource(database)] if database else [],
        user_api_scopes=scopes,
        forward_user_access_token=forward,
    )
    client.apps.create(app)


def update(
    client: WorkspaceClient, name: str, database: LakebaseDatabase | None, *, scopes: list[str], forward: bool
) -> None:
    """Adds what is missing. A list in the mask is replaced whole, so it must carry what others have put there."""
    app = _settled(client, name)
    change = App(name=name)
    if database and database_of(app) is None:
        change.resources = [*(each for each in app.resources or [] if each.name != RESOURCE), _resource(database)]
    if missing := missing_scopes(app, scopes):
        change.user_api_scopes = [*(app.user_api_scopes or []), *missing]
    _apply(client, change)  # before any stop, so that a scope which is refused leaves the app serving
    if forward and withholds_tokens(app):
        # It takes effect at the next start. Stopped first, an app cannot be left running with the old setting.
        stop(client, name)
        _apply(client, App(name=name, forward_user_access_token=True))


def withholds_tokens(app: App) -> bool:
    """Older workspaces have no such switch: they do not show the field, and refuse an update that names it."""
    return app.forward_user_access_token is False


def missing_scopes(app: App, scopes: list[str]) -> list[str]:
    return [scope for scope in scopes if scope not in (app.user_api_scopes or [])]


def start(client: WorkspaceClient, name: str) -> App:
    if compute_of(_settled(client, name)) != ComputeState.ACTIVE:
        client.apps.start(name)
    app = _settled(client, name)
    if compute_of(app) != ComputeState.ACTIVE:
        raise SetupError(f"The app did not start: {app.compute_status and app.compute_status.message}")
    return app


def stop(client: WorkspaceClient, name: str) -> None:
    if compute_of(_settled(client, name)) == ComputeState.ACTIVE:
        client.apps.stop(name)
        wait_for("the app to stop", lambda: compute_of(client.apps.get(name)) not in (ComputeState.ACTIVE, *_PASSING))


def wait_for_earlier_deployment(client: WorkspaceClient, name: str) -> None:
    """A deployment may be under way already: a deploy that was cut short leaves one, as does starting the app."""
    wait_for("an earlier deployment", lambda: not _is_under_way(client.apps.get(name).pending_deployment))


def release(client: WorkspaceClient, name: str, folder: str, health_path: str | None) -> None:
    wait_for_earlier_deployment(client, name)
    wanted = apps.AppDeployment(
        source_code_path=folder,
        mode=apps.AppDeploymentMode.SNAPSHOT,
        health_check=apps.AppHealthCheck(path=health_path) if health_path else None,
    )
    id = client.apps.deploy(name, wanted).bind()["deployment_id"]

    def outcome() -> apps.AppDeploymentStatus | None:
        deployment = client.apps.get_deployment(name, id)
        return None if _is_under_way(deployment) else deployment.status

    status = wait_for("the new code to start", outcome)
    if status.state != AppDeploymentState.SUCCEEDED:
        ending = "was cancelled" if status.state == AppDeploymentState.CANCELLED else "failed"
        raise SetupError(f"The deployment {ending}: {status.message}\nIts log is at {client.apps.get(name).url}/logz")


def delete(client: WorkspaceClient, name: str) -> None:
    app = if_found(lambda: client.apps.get(name))
    if app and compute_of(app) != ComputeState.DELETING:
        client.apps.delete(name)
    wait_for("the app to go", lambda: if_found(lambda: client.apps.get(name)) is None)


def _resource(database: LakebaseDatabase) -> apps.AppResource:
    permission = apps.AppResourcePostgresPostgresPermission.CAN_CONNECT_AND_CREATE
    postgres = apps.AppResourcePostgres(branch=database.branch, database=database.name, permission=permission)
    return apps.AppResource(name=RESOURCE, postgres=postgres)


def _settled(client: WorkspaceClient, name: str) -> App:
    def probe() -> App | None:
        app = client.apps.get(name)
        return None if compute_of(app) in _PASSING else app

    return wait_for("the app's compute", probe)


def _apply(client: WorkspaceClient, change: App) -> None:
    """Updates the fields that `change` sets, if any."""

    def has_succeeded() -> bool:
        status = client.apps.get_update(change.name).status
        if status and status.state == AppUpdateUpdateStatusUpdateState.FAILED:
            raise SetupError(f"The app's update failed: {status.message}")
        return bool(status and status.state == AppUpdateUpdateStatusUpdateState.SUCCEEDED)

    if mask := ",".join(key for key in change.as_dict() if key != "name"):
        client.apps.create_update(change.name, mask, app=change)
        wait_for("the app's update", has_succeeded)


def _is_under_way(deployment: apps.AppDeployment | None) -> bool:
    return bool(deployment and deployment.status and deployment.status.state == AppDeploymentState.IN_PROGRESS)


def _status(app: App) -> str:
    """The process's state while there is compute for it, else the compute's."""
    compute = compute_of(app)
    state = app.app_status.state if compute == ComputeState.ACTIVE and app.app_status else compute
    return str(state.value).lower() if state else "unknown"
