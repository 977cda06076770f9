"""A deployment's name, and everything that is named after it."""

import re
import unicodedata

from agentkit.config.project import Project
from agentkit.errors import SetupError

_VALID = re.compile(r"[a-z0-9][a-z0-9-]{0,28}[a-z0-9]")
_RULE = "2 to 30 lower-case letters, digits and inner hyphens"


def checked_name(typed: str) -> str:
    name = typed.strip()
    if not _VALID.fullmatch(name):
        example = slug(name) if _VALID.fullmatch(slug(name)) else "my-agent"
        raise SetupError(f'"{name}" cannot name a deployment. Use {_RULE}, such as {example}.')
    return name


def default_name(project: Project) -> str:
    """The agent's name, else its folder's, spelled as Apps allows."""
    source = project.agent.name or project.root.name
    if not _VALID.fullmatch(name := slug(source)):
        raise SetupError(f'"{source}" makes no name for a deployment. Run `agentkit deploy NAME` with {_RULE}.')
    return name


def schema_of(name: str) -> str:
    """Also the name of the role that owns it. Without the ending, `shop-memory` would get the memories of `shop`."""
    return f"agentkit_{name.replace('-', '_')}_app"


def project_of(name: str) -> str:
    """The Lakebase project that a deployment gets unless it brings a database."""
    return f"projects/agentkit-{name}"


def slug(text: str) -> str:
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return re.sub(r"[^a-z0-9]+", "-", unaccented.casefold()).strip("-")
