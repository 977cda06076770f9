"""Databricks Apps for the stand-in workspace. It runs nothing, but says what an app would be started with.

A path in a comment is a file of github.com/databricks/cli.
"""

import uuid
from collections import defaultdict

import yaml

from tests.support import app_rules
from tests.support.files import Files
from tests.support.projects import Projects
from tests.support.workspace import Refusal, page

_API = "/api/2.0/apps"
_APP = f"{_API}/([^/]+)"
_FORWARD = "forward_user_access_token"


class Apps:
    """`apps` holds each app as the API shows it, and `snapshots` the files of its last successful deployment.

    Whatever is slow ends at the second look at its app. `outcomes` says how the next "start", "update" or
    "deployment" ends instead of well: a state and a message. A deployment that ends IN_PROGRESS hangs.
    """

    def __init__(self, workspace, lakebase):
        self.files = Files(workspace)
        self.projects = Projects(workspace, lakebase)
        self.apps = {}
        self.snapshots = {}
        self.outcomes = {}
        self.shows_forwarding = True  # some workspaces leave that field out (github.com/databricks/cli/issues/6496)
        self.looks_to_delete = 2
        self.url = None  # of new apps, if they are to be called
        self._workspace, self._lakebase = workspace, lakebase
        self._deployments = {}
        self._last_active = {}
        self._updates = {}
        self._later = defaultdict(list)
        workspace.route("GET", _API, lambda call: page(call, "apps", list(self.apps.values())))
        workspace.route("POST", _API, self._create)
        workspace.route("GET", _APP, lambda _, name: self._look(name))
        workspace.route("DELETE", _APP, self._delete)
        workspace.route("POST", f"{_APP}/start", self._start)
        workspace.route("POST", f"{_APP}/stop", self._stop)
        workspace.route("POST", f"{_APP}/update", self._update)
        workspace.route("GET", f"{_APP}/update", lambda _, name: self._look(name) and self._updates[name])
        workspace.route("POST", f"{_APP}/deployments", lambda call, name: self._deploy(name, call.json))
        workspace.route("GET", f"{_APP}/deployments/(.+)", lambda _, n, id: self._look(n) and self._deployments[id])

    def add(self, name, **fields):
        """An app that is running, as anybody might have made it."""
        self.apps[name] = {
            "name": name,
            "url": self.url or f"https://{name}.apps.example.com",
            "service_principal_client_id": str(uuid.uuid4()),
            "compute_status": {"state": "ACTIVE"},
            "app_status": {"state": "UNAVAILABLE"},
            **fields,
        }
        return self.apps[name]

    def redeploy(self, name):
        """Begins the last active deployment again. It shows as active, not as pending, while it is in progress."""
        deployment = {**self._last_active[name], "deployment_id": uuid.uuid4().hex, "status": {"state": "IN_PROGRESS"}}
        self.apps[name]["active_deployment"] = self._deployments[deployment["deployment_id"]] = deployment
        self._slowly(name, lambda: deployment.update(status={"state": "SUCCEEDED"}), looks=4)

    def command(self, name):
        return yaml.safe_load(self.snapshots[name]["app.yaml"])["command"]

    def environment(self, name, port=8000):
        """The variables that Apps would start the deployed code with, and those that keep it on loopback."""
        app = self.apps[name]
        principal = app["service_principal_client_id"]
        variables = {"DATABRICKS_APP_NAME": name, "DATABRICKS_APP_PORT": str(port), "DATABRICKS_WORKSPACE_ID": "1"}
        variables |= self._workspace.principal_environment(principal)
        databases = [each for each in app.get("resources", ()) if "postgres" in each]
        endpoints = {each["name"]: self._endpoint(each["postgres"]) for each in databases}
        for endpoint in list(endpoints.values())[:1]:
            variables |= self._lakebase.app_environment(endpoint["status"]["hosts"]["host"], principal)
        for entry in yaml.safe_load(self.snapshots[name]["app.yaml"])["env"]:
            variables[entry["name"]] = entry["value"] if "value" in entry else endpoints[entry["valueFrom"]]["name"]
        return variables

    def _endpoint(self, resource):
        return next(
            each
            for each in self._lakebase.resources.values()
            if each["parent"] == resource["branch"] and each["status"].get("endpoint_type", "").endswith("READ_WRITE")
        )

    def _get(self, name):
        if name not in self.apps:
            raise Refusal(404, "NOT_FOUND", f"App with name {name} does not exist or is deleted.")
        return self.apps[name]

    def _look(self, name):
        if self._later[name]:
            self._later[name].pop(0)()
        return self._get(name)

    def _slowly(self, name, effect, looks=2):
        self._later[name] += [*[lambda: None] * (looks - 1), effect]

    def _outcome(self, kind, well):
        state, message = self.outcomes.pop(kind, (well, "Done."))
        return {"state": state, "message": message}

    def _require_compute(self, name, *states):
        app = self._get(name)
        if app["compute_status"]["state"] not in states:
            raise Refusal(400, "BAD_REQUEST", f"The compute of {name} is {app['compute_status']['state']}.")
        return app

    def _attach(self, app):
        for resource in app.get("resources", ()):
            if "postgres" in resource:
                self._lakebase.get(resource["postgres"]["database"])
                assert resource["postgres"]["permission"] == "CAN_CONNECT_AND_CREATE"
                self._lakebase.token_of(app["service_principal_client_id"])

    def _create(self, call):
        if call.json["name"] in self.apps:
            raise Refusal(409, "ALREADY_EXISTS", "An app with the same name already exists.")
        app_rules.require_valid_name(call.json["name"])
        app_rules.require_known_scopes(call.json)
        app = self.add(**call.json, creator=call.user, compute_status={"state": "STOPPED"})
        app[_FORWARD] = True  # whatever was asked for (libs/testserver/apps.go)
        if not self.shows_forwarding:
            del app[_FORWARD]
        self._attach(app)
        return app if call.query.get("no_compute") == "true" else self._start(call, app["name"])

    def _start(self, call, name):
        app = self._require_compute(name, "STOPPED", "ERROR")
        app["compute_status"] = {"state": "STARTING"}

        def started():
            app["compute_status"] = self._outcome("start", "ACTIVE")
            # The SDK's `apps.start` says so, and bundle/direct/dresources/app.go waits for that deployment.
            if name in self._last_active and app["compute_status"]["state"] == "ACTIVE":
                self.redeploy(name)

        self._slowly(name, started)
        return app

    def _stop(self, call, name):
        app = self._require_compute(name, "ACTIVE")
        app["compute_status"] = {"state": "STOPPING"}
        for field in ("active_deployment", "pending_deployment"):  # a stop clears both (libs/testserver/apps.go)
            app.pop(field, None)
        self._slowly(name, lambda: app.update(compute_status={"state": "STOPPED"}))
        return app

    def _update(self, call, name):
        app = self._require_compute(name, "ACTIVE", "STOPPED", "ERROR")
        mask = call.json["update_mask"].split(",")
        app_rules.require_updatable(mask)
        app_rules.require_known_scopes(call.json["app"])
        before = app["compute_status"]
        app["compute_status"] = {"state": "UPDATING"}
        update = self._updates[name] = {"status": {"state": "IN_PROGRESS"}}

        def updated():
            app["compute_status"] = before
            update["status"] = self._outcome("update", "SUCCEEDED")
            if update["status"]["state"] == "SUCCEEDED":
                app.update({field: call.json["app"].get(field) for field in mask})
                self._attach(app)

        self._slowly(name, updated)
        return update

    def _deploy(self, name, request):
        app = self._require_compute(name, "ACTIVE")
        # Either kind is in the way (bundle/appdeploy/app.go). That file names no error code, so this one is a guess.
        for kind in ("pending", "active"):
            if app.get(f"{kind}_deployment", {}).get("status", {}).get("state") == "IN_PROGRESS":
                raise Refusal(409, "RESOURCE_CONFLICT", f"Cannot deploy {name}: its {kind} deployment is in progress.")
        files = self.files.under(request["source_code_path"])
        return self._roll_out(app, request, files, self._outcome("deployment", "SUCCEEDED"))

    def _roll_out(self, app, request, files, outcome):
        deployment = {**request, "deployment_id": uuid.uuid4().hex, "status": {"state": "IN_PROGRESS"}}
        app["pending_deployment"] = self._deployments[deployment["deployment_id"]] = deployment

        def ended():
            deployment["status"] = outcome
            app.pop("pending_deployment", None)
            if outcome["state"] == "SUCCEEDED":
                self.snapshots[app["name"]], self._last_active[app["name"]] = files, deployment
                app.update(active_deployment=deployment, app_status={"state": "RUNNING"})
                app["default_source_code_path"] = request["source_code_path"]

        if outcome["state"] != "IN_PROGRESS":
            self._slowly(app["name"], ended)
        return deployment

    def _delete(self, call, name):
        """The app stays in view for up to 20 minutes, and refuses a second deletion (libs/testserver/apps.go)."""
        app = self._require_compute(name, "ACTIVE", "STOPPED", "ERROR")
        app["compute_status"] = {"state": "DELETING"}

        def deleted():
            del self.apps[name]
            self.snapshots.pop(name, None)
            self._last_active.pop(name, None)
            # The worst that could become of the principal's role: it goes, with all that it owns.
            principal = app["service_principal_client_id"]
            if self._lakebase.tokens.pop(principal, None):
                with self._lakebase.administer() as db:
                    db.execute(f'drop owned by "{principal}" cascade; drop role "{principal}"')

        self._slowly(name, deleted, self.looks_to_delete)
        return app
