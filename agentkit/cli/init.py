"""`agentkit init`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

import click

from agentkit.cli import terminal
from agentkit.deploy.names import slug
from agentkit.deploy.requirements import DISTRIBUTION
from agentkit.errors import SetupError

_TEMPLATES = Path(__file__).resolve().parents[1] / "templates"
_LONGEST_NAME = 30  # that Databricks Apps allows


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
    origin = distribution(DISTRIBUTION).read_text("direct_url.json")
    values = {
        "name": name,
        # In a folder named openai, the project must not take the place of that package.
        "package": name if name.endswith("agent") else f"{name}-agent",
        "framework": framework,
        "server": server,
        "python": "3.11" if framework == "langgraph" else "3.10",
        "requirement": json.dumps(requirement_for(origin, framework), ensure_ascii=False),
        "start": "\n".join(start),
    }
    _write(root, _render(["common", f"server-{server}", framework, f"{framework}-{server}"], values))
    terminal.write(f"Created {name} in {root}. Next:\n")
    for command in [*_way_to(root), *start]:
        terminal.write(f"  {command}")


def name_for(folder_name: str) -> str:
    """A name that suits a Python package and a deployment alike."""
    name = slug(folder_name)[:_LONGEST_NAME].rstrip("-")
    return name if len(name) > 1 else f"{name or 'my'}-agent"


def requirement_for(direct_url: str | None, framework: str) -> str:
    """This package, from where its installer says that it came. On an index, its name could be anybody's."""
    if not direct_url:
        raise SetupError(
            "A project must say where AgentKit comes from, and this copy's installer did not record that. "
            "Install it again by its path, its wheel or its git URL."
        )
    origin = json.loads(direct_url)
    url = _without_credentials(origin["url"])
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    extra = "" if framework == "plain" else f"[{framework}]"
    return f"{DISTRIBUTION}{extra} @ {url.replace(' ', '%20')}"


def _without_credentials(url: str) -> str:
    """A token may stand as the user, as the password or in the query. Only ssh's user is no secret, and is needed."""
    parts = urlsplit(url)
    user = f"{parts.username}@" if parts.username and parts.scheme == "ssh" else ""
    return f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"


def _render(layers: list[str], values: Mapping[str, str]) -> dict[Path, str]:
    """The files by their relative paths. A later layer's file replaces an earlier one's."""
    files = {}
    for layer in layers:
        for path in sorted((_TEMPLATES / layer).rglob("*.tmpl")):
            text = re.sub(r"@@(\w+)@@", lambda match: values[match[1]], path.read_text(encoding="utf-8"))
            files[path.relative_to(_TEMPLATES / layer).with_suffix("")] = text
    return files


def _write(root: Path, files: Mapping[Path, str]) -> None:
    try:
        _require_room(root, files)
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            with (root / path).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename or root}: {error.strerror}.") from None


def _require_room(root: Path, files: Mapping[Path, str]) -> None:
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
