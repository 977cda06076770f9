"""The model that the deployed app will call, as far as its files tell."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

import yaml
from databricks.sdk import WorkspaceClient
from databricks.sdk.service.apps import App

from agentkit.config.project import Project
from agentkit.databricks.models import check_model, is_service, read_name
from agentkit.errors import SetupError

_VARIABLE = "AGENTKIT_MODEL"
_ON_DATABRICKS = "databricks:"
_DATABRICKS_OWN = ("system.ai.", "databricks-")
_STAYS_BEHIND = "`.env` is not uploaded, so set it under `env` in app.yaml"


class AppModel:
    """`files` are those of the bundle."""

    def __init__(self, project: Project, files: Mapping[str, bytes]) -> None:
        self._project, self._files = project, files
        app_yaml = yaml.safe_load(files["app.yaml"])
        self._command = " ".join(app_yaml["command"])
        self._env = {str(entry.get("name")): entry for entry in app_yaml["env"]}
        self._value = str(self._env.get(_VARIABLE, {}).get("value") or "").strip()
        is_on_databricks = self._value.startswith(_ON_DATABRICKS)
        self._name = read_name(self._value.removeprefix(_ON_DATABRICKS)) if is_on_databricks else None

    def check(self, client: WorkspaceClient) -> str | None:
        """Raises `SetupError` if the app could call no model. Returns a warning, where its code may know better."""
        if self._name:
            try:
                check_model(client, self._name)
            except SetupError as error:
                raise SetupError(f"The model in app.yaml will not do. {error}") from None
            return None
        if not (lack := self._lack()):
            return None
        if self._depends_on_the_variables():
            raise SetupError(lack)
        return None if self._project.agent.framework == "plain" else f"{lack} Ignore this if the code sees to it."

    def grant_needed(self, app: App | None) -> str | None:
        """Databricks' own models are open to everybody by default. Granting another takes a right to manage it."""
        name = self._name
        if not name or name.startswith(_DATABRICKS_OWN) or name in _granted(app):
            return None
        principal = f" ({app.service_principal_client_id})" if app else ""
        right = "EXECUTE on the model service" if is_service(name) else "CAN_QUERY on the serving endpoint"
        return (
            f"The app's service principal{principal} needs {right} {name}. Unless it has that, every turn fails: add "
            "the model under the app's resources, where later deploys leave it."
        )

    def _lack(self) -> str | None:
        if not self._is_set(_VARIABLE):
            return f"The app would have no {_VARIABLE}. {_STAYS_BEHIND}, as in databricks:/system.ai.gpt-oss-120b."
        if self._value and not (self._is_set("OPENAI_API_KEY") or self._is_set("OPENAI_BASE_URL")):
            return (
                f'The app would have no OPENAI_API_KEY or OPENAI_BASE_URL for the model "{self._value}". '
                f"{_STAYS_BEHIND}, a key with `valueFrom` and a secret. If the model is on Databricks, write "
                f"databricks:/{self._value}."
            )
        return None

    def _is_set(self, variable: str) -> bool:
        entry = self._env.get(variable, {})
        return bool(str(entry.get("value") or "").strip() or entry.get("valueFrom")) or f"{variable}=" in self._command

    def _depends_on_the_variables(self) -> bool:
        """Whether the code calls `chat_model()` without a name, and does not handle the variables itself."""
        nodes = list(_nodes(self._files))
        named = {node.value for node in nodes if isinstance(node, ast.Constant)}
        calls = (node for node in nodes if isinstance(node, ast.Call) and not (node.args or node.keywords))
        is_called = any(ast.unparse(call.func).rpartition(".")[2] == "chat_model" for call in calls)
        return is_called and not named & {_VARIABLE, "OPENAI_API_KEY", "OPENAI_BASE_URL"}


def _nodes(files: Mapping[str, bytes]) -> Iterator[ast.AST]:
    for path, content in files.items():
        if path.endswith(".py") and "tests" not in PurePosixPath(path).parts:
            with suppress(SyntaxError, ValueError):  # it may be written for a newer Python than this one
                yield from ast.walk(ast.parse(content))


def _granted(app: App | None) -> set[str]:
    resources = (app.resources if app else None) or []
    endpoints = {each.serving_endpoint.name for each in resources if each.serving_endpoint}
    return endpoints | {each.uc_securable.securable_full_name for each in resources if each.uc_securable}
