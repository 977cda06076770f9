"""`agentkit init`."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from agentkit.cli import terminal
from agentkit.deploy.names import slug
from agentkit.deploy.wheel import pack_self
from agentkit.errors import SetupError

_TEMPLATES = Path(__file__).resolve().parents[1] / "templates"
_LONGEST_NAME = 30  # that Databricks Apps allows
_CONTAINER_FILES = (Path("Dockerfile"), Path(".dockerignore"))


@click.command()
@click.argument("folder", metavar="DIR")
@click.option(
    "--framework",
    type=click.Choice(["plain", "langgraph", "openai"], case_sensitive=False),
    default="plain",
    show_default=True,
    help="What the agent is written with. plain needs no model and no key.",
)
@click.option(
    "--server",
    type=click.Choice(["agentkit", "custom"], case_sensitive=False),
    default="agentkit",
    show_default=True,
    help="custom is a bare Litestar application, with no durability.",
)
def init(folder: str, framework: str, server: str) -> None:
    """Write a new project into DIR. No file is overwritten."""
    if not folder.strip():
        raise click.UsageError("Name the project's folder, or give . for this one.")
    if framework == "langgraph" and sys.version_info < (3, 11):
        raise SetupError("LangChain needs Python 3.11 or later. Install AgentKit there, or choose another framework.")
    root = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (Path's raises for a folder named ~draft)
    name = name_for(Path(os.path.realpath(root)).name)
    start = ["agentkit dev"]
    if framework != "plain":
        start.insert(0, "cp .env.example .env  # then choose a model in it")
    files = _project_files(name, framework, server, start)
    if any(os.path.lexists(root / path) for path in _CONTAINER_FILES):
        # Our Dockerfile copies the whole folder, which is safe only with our .dockerignore.
        files = {path: content for path, content in files.items() if path not in _CONTAINER_FILES}
        terminal.write("The folder has its own Dockerfile or .dockerignore, so neither will be written.", err=True)
    _write(root, files)
    terminal.write(f"Created {name} in {root}. Next:\n")
    for command in [*_way_to(root), *start]:
        terminal.write(f"  {command}")


def name_for(folder_name: str) -> str:
    """A name that suits a Python package and a deployment alike."""
    name = slug(folder_name)[:_LONGEST_NAME].rstrip("-")
    return name if len(name) > 1 else f"{name or 'my'}-agent"


def _project_files(name: str, framework: str, server: str, start: list[str]) -> dict[Path, bytes]:
    """They include the running copy of this package, since other machines may not reach the place it came from."""
    wheel = pack_self()
    wheel_path = Path("vendor", wheel.file_name)
    values = {
        "name": name,
        # In a folder named openai, the project must not take the place of that package.
        "package": name if name.endswith("agent") else f"{name}-agent",
        "framework": framework,
        "server": server,
        "python": "3.11" if framework == "langgraph" else "3.10",
        "running_python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "extra": "" if framework == "plain" else f"[{framework}]",
        "wheel": wheel_path.as_posix(),
        "start": "\n".join(start),
    }
    layers = ["common", f"server-{server}", framework, f"{framework}-{server}"]
    return {**_render(layers, values), wheel_path: wheel.content}


def _render(layers: list[str], values: Mapping[str, str]) -> dict[Path, bytes]:
    """The files by their relative paths. A later layer's file replaces an earlier one's."""
    files = {}
    for layer in layers:
        for path in sorted((_TEMPLATES / layer).rglob("*.tmpl")):
            text = re.sub(r"@@(\w+)@@", lambda match: values[match[1]], path.read_text(encoding="utf-8"))
            files[path.relative_to(_TEMPLATES / layer).with_suffix("")] = text.encode()
    return files


def _write(root: Path, files: Mapping[Path, bytes]) -> None:
    try:
        _require_room(root, files)
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            with (root / path).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename or root}: {error.strerror}.") from None


def _require_room(root: Path, files: Mapping[Path, bytes]) -> None:
    if os.path.lexists(root) and not root.is_dir():
        raise SetupError(f"{root} is not a folder. Choose another name.")
    not_folders = {folder for path in files for folder in path.parents if not (root / folder).is_dir()}
    if taken := sorted(path.as_posix() for path in {*files, *not_folders} if os.path.lexists(root / path)):
        raise SetupError(f"{root} already has {', '.join(taken)}. Nothing was written. Choose another folder.")


def _way_to(root: Path) -> list[str]:
    here = Path.cwd()
    if root.samefile(here):
        return []
    place = str(root.relative_to(here) if root.is_relative_to(here) else root)
    return [f"cd {shlex.quote('./' + place if place.startswith('-') else place)}"]
