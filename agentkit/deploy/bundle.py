"""Everything that is uploaded: the project's files, this package, and what tells Apps how to install and start them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from agentkit.config.project import FILE_NAME, Project, read_text
from agentkit.deploy.requirements import DISTRIBUTION, OUR_WHEEL, read_requirements
from agentkit.deploy.sources import read_sources
from agentkit.deploy.wheel import pack_self
from agentkit.errors import SetupError

_ON_THIS_MACHINE = re.compile(r"(-e\s+)?(\S+\s*@\s*)?(git\+)?(file:|/|~|\.\.|[a-z]:\\)", re.IGNORECASE)
# The app would ignore the first of these variables. The others would lead it away from the deployment's database.
_DATABASE_VARIABLES = (
    *("DATABASE_URL", "AGENTKIT_LAKEBASE_ENDPOINT"),
    *("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD", "PGSERVICE"),
)


class _AppYaml(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    command: list[str] | None = None
    env: list[dict[str, Any]] | None = None


def build_bundle(project: Project, env: Sequence[dict[str, str]]) -> dict[str, bytes]:
    """The files by their relative paths. `env` holds entries to add to the `env` of `app.yaml`."""
    app_yaml = _app_yaml(project, env)
    wheel = pack_self()
    requirements = _requirements(project.root, wheel.file_name)
    # The running copy takes the place of the one that the project keeps.
    files = {name: content for name, content in read_sources(project.root).items() if not OUR_WHEEL.fullmatch(name)}
    if (project.root / FILE_NAME).is_file() and FILE_NAME not in files:
        raise SetupError(f"The app needs {FILE_NAME}, which git is told to ignore.")
    files.pop("app.yml", None)
    made = {"app.yaml": app_yaml.encode(), "requirements.txt": requirements.encode(), wheel.file_name: wheel.content}
    return files | made


def has_health_check(files: Mapping[str, bytes]) -> bool:
    """Whether a bundle's `app.yaml` names one of its own."""
    return bool(yaml.safe_load(files["app.yaml"]).get("health_check"))


def _app_yaml(project: Project, added: Sequence[dict[str, str]]) -> str:
    path = next((path for name in ("app.yaml", "app.yml") if (path := project.root / name).is_file()), None)
    given = _read_app_yaml(path) if path else _AppYaml()
    env = list(given.env or ())
    for own in env:
        if added and own.get("name") in _DATABASE_VARIABLES:
            raise SetupError(
                f"{path} sets {own['name']}, but `deploy` connects the app to its database. Remove it there, and "
                "choose the database with --database. If it is for your own code, give it another name."
            )
    for entry in added:
        if any(own.get("name") == entry["name"] and own != entry for own in env):
            raise SetupError(f"{path} sets {entry['name']}, which `deploy` must set itself. Remove it there.")
        if entry not in env:
            env.append(entry)
    content = {**given.model_dump(), "command": _command(project, given.command), "env": env}
    return yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


def _read_app_yaml(path: Path) -> _AppYaml:
    try:
        return _AppYaml.model_validate(yaml.safe_load(read_text(path)) or {})
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"Cannot read {path}: {error.problem}{line}.") from None
    except (yaml.YAMLError, ValidationError):
        raise SetupError(f"{path} must hold `command`, a list of words, and `env`, a list of entries.") from None


def _command(project: Project, given: list[str] | None) -> list[str]:
    """Nothing else migrates a deployment's schema, so the app must as it starts."""
    command = given or ["agentkit", "serve"]
    if command[:2] == ["agentkit", "serve"] and not (project.agent.app or any(":" in word for word in command)):
        raise SetupError(f'Name the application in {FILE_NAME}: app = "main:app" under [agent].')
    if project.agent.server == "custom" or {"migrate", "--migrate"} & set(re.split(r"[\s;&]+", " ".join(command))):
        return command
    if not {"agentkit", "serve"} <= set(command):
        raise SetupError('The command in app.yaml must migrate the schema, as ["agentkit", "serve", "--migrate"] does.')
    return [*command, "--migrate"]


def _requirements(root: Path, wheel_name: str) -> str:
    """The project's requirements, with the uploaded wheel in place of wherever this package came from."""
    declared = read_requirements(root)
    if declared.redirected:
        raise SetupError(
            f"{declared.path} takes {', '.join(declared.redirected)} from [tool.uv.sources], which the app's pip does "
            "not read: it would install whatever has that name on its index. Say where each comes from in a "
            "requirements.txt."
        )
    for line in declared.others:
        if re.search(r"^[^#]*--hash[= ]", line):  # one hash makes pip demand them of everything
            raise SetupError("requirements.txt has hashes, which AgentKit's wheel lacks. Export it with --no-hashes.")
        if _ON_THIS_MACHINE.match(line):
            raise SetupError(
                f'The requirement "{line}" is outside the project, where the app cannot reach it. '
                f"If it is AgentKit, write {DISTRIBUTION} @ file:///its/path."
            )
    return "\n".join([f"./{wheel_name}{declared.extras}", *declared.others, ""])
