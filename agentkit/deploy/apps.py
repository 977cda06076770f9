"""The app that runs a deployment. It is also the deployment's only record: nothing is kept on the user's machine."""

import re
import time
from dataclasses import dataclass

from databricks.sdk import WorkspaceClient
from databricks.sdk.errors import BadRequest, ResourceConflict
from databricks.sdk.service import apps
from databricks.sdk.service.apps import App, AppDeploymentState, AppUpdateUpdateStatusUpdateState, ComputeState

from agentkit.deploy.databases import LakebaseDatabase
from agentkit.deploy.steps import OutOfPatience, if_found, wait_for
from agentkit.errors import SetupError

RESOURCE = "agentkit-database"

_MARK = "Deployed by AgentKit (server: {})"
_MARKED = re.compile(r"Deployed by AgentKit \(server: (\w+)\)")
# Apps reports `forward_user_access_token` as true whatever was asked for, so the description keeps this record.
_AS_USERS = "User authorization: {}."
_RECORDED = re.compile(r"User authorization: (on|off)\.")
_PAUSES_AFTER_CONFLICTS = (0.1, 1.0, 5.0, 15.0)
# Apps takes up to about 20 minutes to delete an app, and needs nobody to wait for that.
_SECONDS_TO_WATCH_DELETION = 60.0
_SECONDS_FOR_DELETION = 40 * 60.0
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
    as_users: bool,
) -> None:
    """Creates it stopped, and so not yet billed."""
    app = App(
        name=name,
        description=_with_record(_MARK.format(server) + ".", as_users),
        resources=[_resource(database)] if database else [],
        user_api_scopes=scopes,
        forward_user_access_token=as_users or None,
    )
    client.apps.create(app, no_compute=True)


def update(
    client: WorkspaceClient, name: str, database: LakebaseDatabase | None, *, scopes: list[str], as_users: bool
) -> None:
    """Adds what is missing. A list in the mask is replaced whole, so it must carry what others have put there."""
    app = _settled(client, name)
    change = App(name=name)
    if database and database_of(app) is None:
        change.resources = [*(each for each in app.resources or [] if each.name != RESOURCE), _resource(database)]
    if missing := missing_scopes(app, scopes):
        change.user_api_scopes = [*(app.user_api_scopes or []), *missing]
    if as_users and not acts_as_users(app):
        change.description = _with_record(app.description or "", as_users)
    _apply(client, change)


def acts_as_users(app: App) -> bool:
    """Whether a deploy has turned user authorization on. Without a record, only its scopes can show that."""
    recorded = _RECORDED.search(app.description or "")
    return recorded[1] == "on" if recorded else bool(app.user_api_scopes)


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
    wait_for("an earlier deployment", lambda: not _is_deploying(client.apps.get(name)))


def release(client: WorkspaceClient, name: str, folder: str, health_path: str | None) -> None:
    wanted = apps.AppDeployment(
        source_code_path=folder,
        mode=apps.AppDeploymentMode.SNAPSHOT,
        health_check=apps.AppHealthCheck(path=health_path) if health_path else None,
    )
    id = _begin_deployment(client, name, wanted)

    def outcome() -> apps.AppDeploymentStatus | None:
        deployment = client.apps.get_deployment(name, id)
        return None if _is_under_way(deployment) else deployment.status

    status = wait_for("the new code to start", outcome)
    if status.state != AppDeploymentState.SUCCEEDED:
        ending = "was cancelled" if status.state == AppDeploymentState.CANCELLED else "failed"
        raise SetupError(f"The deployment {ending}: {status.message}\n{where_the_log_is(client.apps.get(name))}")


def where_the_log_is(app: App) -> str:
    return f"Its log is at {app.url}/logz"


def delete(client: WorkspaceClient, name: str) -> bool:
    """Returns whether the app has gone. If not, Apps is still deleting it."""
    app = if_found(lambda: client.apps.get(name))
    if app and compute_of(app) != ComputeState.DELETING:
        client.apps.delete(name)
    try:
        wait_until_gone(client, name, _SECONDS_TO_WATCH_DELETION)
    except OutOfPatience:
        return False
    return True


def wait_until_gone(client: WorkspaceClient, name: str, seconds: float = _SECONDS_FOR_DELETION) -> None:
    wait_for("the app to go", lambda: if_found(lambda: client.apps.get(name)) is None, seconds)


def _with_record(description: str, as_users: bool) -> str:
    return f"{_RECORDED.sub('', description).strip()} {_AS_USERS.format('on' if as_users else 'off')}"


def _begin_deployment(client: WorkspaceClient, name: str, wanted: apps.AppDeployment) -> str:
    """Returns its id. Another deployment can begin between our look and our request, or before it shows."""
    pauses = list(_PAUSES_AFTER_CONFLICTS)
    while True:
        wait_for_earlier_deployment(client, name)
        try:
            return str(client.apps.deploy(name, wanted).bind()["deployment_id"])
        except (ResourceConflict, BadRequest) as error:  # which of the two a conflict is, is not documented
            if not (pauses and (isinstance(error, ResourceConflict) or _is_deploying(client.apps.get(name)))):
                raise
        time.sleep(pauses.pop(0))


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


def _is_deploying(app: App) -> bool:
    return _is_under_way(app.active_deployment) or _is_under_way(app.pending_deployment)


def _is_under_way(deployment: apps.AppDeployment | None) -> bool:
    return bool(deployment and deployment.status and deployment.status.state == AppDeploymentState.IN_PROGRESS)


def _status(app: App) -> str:
    """The process's state while there is compute for it, else the compute's."""
    compute = compute_of(app)
    state = app.app_status.state if compute == ComputeState.ACTIVE and app.app_status else compute
    return str(state.value).lower() if state else "unknown"
