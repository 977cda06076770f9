"""Creating and deleting Lakebase projects in the stand-in workspace."""

import re
import uuid

from tests.support.lakebase import DATABASE
from tests.support.workspace import Refusal

_API = "/api/2.0/postgres"


class Projects:
    """An operation is done when it is asked about for the second time. `failure` makes the next one fail."""

    def __init__(self, workspace, lakebase):
        self.failure = None
        self._lakebase = lakebase
        self._operations = {}
        workspace.route("POST", f"{_API}/projects", self._create)
        workspace.route("DELETE", f"{_API}/(projects/[^/]+)", self._delete)
        workspace.route("GET", f"{_API}/(projects/[^/]+/operations/.+)", lambda _, name: next(self._operations[name]))
        # Roles belong to the cluster, which outlasts a test's database.
        with lakebase.administer() as db:
            for role in db.execute("select rolname from pg_roles where rolname ~ '^agentkit_.*_app$'").fetchall():
                lakebase.postgres.execute("drop role {}", role["rolname"])

    @property
    def names(self):
        return [name for name in self._lakebase.resources if name.count("/") == 1]

    def add(self, id, owner):
        """A project whose owner has the database and may create roles, but is no superuser. Returns its host."""
        self._lakebase.token_of(owner)
        self._lakebase.postgres.execute("alter role {} createrole", owner)
        self._lakebase.postgres.execute("alter database {} owner to {}", DATABASE, owner)
        # Not the usual name, so that a caller who assumes it is found out.
        return self._lakebase.add_project(id, branch="trunk")

    def remove(self, project):
        for name in [name for name in self._lakebase.resources if f"{name}/".startswith(f"{project}/")]:
            del self._lakebase.resources[name]

    def _create(self, call):
        id = call.query["project_id"]
        project = f"projects/{id}"
        # Both rules are from the SDK's `postgres.create_project`. A project that is not purged keeps its ID.
        if not re.fullmatch(r"[a-z][a-z0-9-]{1,61}[a-z0-9]", id):
            raise Refusal(400, "INVALID_PARAMETER_VALUE", f"{id} is not a valid project ID.")
        if project in self._lakebase.resources:
            raise Refusal(409, "ALREADY_EXISTS", f"{project} already exists.")

        def create():
            self.add(id, call.user)
            self._lakebase.get(project)["status"].update(call.json["spec"])

        return self._begin(project, create)

    def _delete(self, call, project):
        found = self._lakebase.get(project)
        if call.query.get("purge") == "true":
            return self._begin(project, lambda: self.remove(project))
        return self._begin(project, lambda: found.update(delete_time="2026-01-01T00:00:00Z"))

    def _begin(self, project, effect):
        name = f"{project}/operations/{uuid.uuid4()}"
        failure, self.failure = self.failure, None
        if not failure:
            effect()
        outcome = {"error": {"error_code": "INTERNAL_ERROR", "message": failure}} if failure else {"response": {}}
        self._operations[name] = iter([{"name": name, "done": False}, {"name": name, "done": True, **outcome}])
        return {"name": name, "done": False}
