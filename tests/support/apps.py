"""Databricks Apps for the stand-in workspace. It runs nothing, but says what an app would be started with."""

import re
import uuid
from collections import defaultdict

import yaml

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
        self.forwarding = {}  # whether each app's compute forwards users' tokens, which is fixed when it starts
        self.has_forwarding_switch = True  # older workspaces neither show that field nor take it in a mask
        self._workspace, self._lakebase = workspace, lakebase
        self._deployments = {}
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
            "url": f"https://{name}.apps.example.com",
            "service_principal_client_id": str(uuid.uuid4()),
            "compute_status": {"state": "ACTIVE"},
            "app_status": {"state": "UNAVAILABLE"},
            **fields,
        }
        return self.apps[name]

    def command(self, name):
        return yaml.safe_load(self.snapshots[name]["app.yaml"])["command"]

    def environment(self, name, port=8000):
        """The variables that Apps would start the deployed code with, and those that keep it on loopback."""
        app = self.apps[name]
        principal = app["service_principal_client_id"]
        variables = {"DATABRICKS_APP_NAME": name, "DATABRICKS_APP_PORT": str(port), "DATABRICKS_WORKSPACE_ID": "1"}
        variables |= self._workspace.principal_environment(principal)
        endpoints = {each["name"]: self._endpoint(each["postgres"]) for each in app["resources"] if "postgres" in each}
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

    def _slowly(self, name, effect):
        self._later[name] += [lambda: None, effect]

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
        if not re.fullmatch(r"[a-z0-9-]{2,30}", call.json["name"]):
            raise Refusal(400, "INVALID_PARAMETER_VALUE", "The app's name is not valid.")
        app = self.add(**call.json, creator=call.user, compute_status={"state": "STOPPED"})
        if not self.has_forwarding_switch:
            app.pop(_FORWARD, None)
        self._attach(app)
        return self._start(call, app["name"])

    def _start(self, call, name):
        app = self._require_compute(name, "STOPPED", "ERROR")
        app["compute_status"] = {"state": "STARTING"}

        def started():
            app["compute_status"] = self._outcome("start", "ACTIVE")
            self.forwarding[name] = app.get(_FORWARD, False)
            if "active_deployment" in app and app["compute_status"]["state"] == "ACTIVE":
                self._roll_out(app, app["active_deployment"], self.snapshots[name], {"state": "SUCCEEDED"})

        self._slowly(name, started)
        return app

    def _stop(self, call, name):
        app = self._require_compute(name, "ACTIVE")
        app["compute_status"] = {"state": "STOPPING"}
        self._slowly(name, lambda: app.update(compute_status={"state": "STOPPED"}))
        return app

    def _update(self, call, name):
        app = self._require_compute(name, "ACTIVE", "STOPPED", "ERROR")
        mask = call.json["update_mask"].split(",")
        allowed = {"description", "resources", "user_api_scopes", *([_FORWARD] if self.has_forwarding_switch else [])}
        if not set(mask) <= allowed:
            raise Refusal(400, "INVALID_PARAMETER_VALUE", "Invalid update mask.")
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
        if "pending_deployment" in app:
            raise Refusal(409, "RESOURCE_CONFLICT", f"Cannot deploy app {name} as there is a pending deployment.")
        files = self.files.under(request["source_code_path"])
        return self._roll_out(app, request, files, self._outcome("deployment", "SUCCEEDED"))

    def _roll_out(self, app, request, files, outcome):
        deployment = {**request, "deployment_id": uuid.uuid4().hex, "status": {"state": "IN_PROGRESS"}}
        app["pending_deployment"] = self._deployments[deployment["deployment_id"]] = deployment

        def ended():
            deployment["status"] = outcome
            del app["pending_deployment"]
            if outcome["state"] == "SUCCEEDED":
                self.snapshots[app["name"]] = files
                app.update(active_deployment=deployment, app_status={"state": "RUNNING"})
                app["default_source_code_path"] = request["source_code_path"]

        if outcome["state"] != "IN_PROGRESS":
            self._slowly(app["name"], ended)
        return deployment

    def _delete(self, call, name):
        app = self._require_compute(name, "ACTIVE", "STOPPED", "ERROR")
        app["compute_status"] = {"state": "DELETING"}

        def deleted():
            del self.apps[name]
            self.snapshots.pop(name, None)
            # The worst that could become of the principal's role: it goes, with all that it owns.
            principal = app["service_principal_client_id"]
            if self._lakebase.tokens.pop(principal, None):
                with self._lakebase.administer() as db:
                    db.execute(f'drop owned by "{principal}" cascade; drop role "{principal}"')

        self._slowly(name, deleted)
        return app
