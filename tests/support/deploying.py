"""Runs the deploy commands in this process, which spares each of them the SDK's slow import."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from click.testing import CliRunner

from agentkit.cli import main
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect
from tests.support.apps import Apps
from tests.support.lakebase import LOOPBACK_ONLY
from tests.support.workspace import Refusal

OWNER = "owner@example.com"
SCHEMAS = ["agentkit_shop_app", "agentkit_shop_app_memory"]
FOLDER = f"/Workspace/Users/{OWNER}/agentkit-deployments/shop"
BROUGHT = "projects/mine/branches/trunk/databases/databricks-postgres"
DELETE = ("deployments", "delete", "shop", "--yes")


class Deployer:
    """A person at a terminal in `root`, which must be the working directory. It holds the project "shop"."""

    def __init__(self, workspace, lakebase, root):
        self.workspace, self.lakebase, self.root = workspace, lakebase, root
        self.apps = Apps(workspace, lakebase)
        (root / "main.py").write_text("from agentkit.demo import app\n")
        self.configure()

    def configure(self, more="", name="shop"):
        (self.root / "agent.toml").write_text(f'[agent]\nname = "{name}"\napp = "main:app"\n{more}', encoding="utf-8")

    def run(self, *arguments, user=OWNER, stdin="", env=None):
        postgres = {"PGPORT": str(self.lakebase.postgres.port), **LOOPBACK_ONLY}
        # --profile sets a variable, which the runner takes back only if it knows of it.
        variables = {"DATABRICKS_CONFIG_PROFILE": None, **self.workspace.person_environment(user), **postgres}
        return CliRunner().invoke(main, arguments, input=stdin, env=variables | (env or {}), catch_exceptions=False)

    def __call__(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    def failure(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.exit_code == 1, result.output
        return result.stderr

    def refusal(self, *arguments, **options):
        with self.changing_nothing():
            return self.failure(*arguments, **options)

    @contextmanager
    def changing_nothing(self):
        start, schemas = len(self.workspace.calls), self.schemas()
        yield
        calls = self.workspace.calls[start:]
        assert [call.path for call in calls if call.method != "GET" and not call.path.endswith("/credentials")] == []
        assert self.schemas() == schemas

    def schemas(self):
        with self.lakebase.administer() as db:
            rows = db.execute("select nspname from pg_namespace where nspname ~ '^agentkit' order by 1").fetchall()
        return [row["nspname"] for row in rows]

    @contextmanager
    def as_app(self, name):
        """Yields the settings that the deployed app would have."""
        with patch.dict(os.environ, self.apps.environment(name)):
            yield Settings()

    def query_as_app(self, name, statement):
        """`{memory}` stands for the app's memory schema."""
        with self.as_app(name) as settings, connect(settings) as db:
            cursor = db.execute(statement.format(memory=settings.memory_schema))
            return cursor.fetchall() if cursor.description else None

    def run_through_faults(self, *arguments):
        """Repeats a command until it succeeds, while each kind of change is refused once and then loses its reply.

        Returns the messages of the runs that failed.
        """
        answer, tries, messages = self.workspace.answer, [], []

        def unreliably(call):
            if call.method == "GET" or call.path.endswith("/credentials"):
                return answer(call)
            tries.append(kind := (call.method, call.path))
            count = tries.count(kind)
            reply = answer(call) if count > 1 else None
            if count <= 2:
                raise Refusal(500, "INTERNAL_ERROR", "The service stumbled.")
            return reply

        with patch.object(self.workspace, "answer", unreliably):
            while (result := self.run(*arguments)).exit_code and "stumbled" in result.stderr:
                messages.append(result.stderr.partition("Error: ")[2])
        return messages, result


def database_of(app):
    [database] = [each["postgres"]["database"] for each in app["resources"] if "postgres" in each]
    return database
