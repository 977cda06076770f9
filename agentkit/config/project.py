"""Finds and reads a project's `agent.toml`."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import tomlkit
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from tomlkit.exceptions import TOMLKitError

from agentkit.errors import SetupError

FILE_NAME = "agent.toml"


ToolKind = Literal["genie", "sql", "ai-search", "uc-function", "mcp", "sandbox"]

_TARGETS = {
    "genie": (r"[\w-]*", "a space's id as its target, or none"),
    "sql": ("", "no target"),
    "ai-search": (r"[\w-]+(\.[\w-]+){2}", "a target such as catalog.schema.index"),
    "uc-function": (r"[\w-]+(\.[\w-]+){2}", "a target such as catalog.schema.function"),
    "mcp": (r"[\w-]+(\.[\w-]+)*", "a service's name as its target, such as system.ai.dbsql"),
    "sandbox": ("", "no target"),
}


def _matching(pattern: str, description: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {description}")
        return text

    return AfterValidator(check)


Scope = Annotated[str, _matching(r"[A-Za-z0-9_.:-]+", "the name of one scope, such as sql")]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)


class Agent(_Table):
    """The `[agent]` table."""

    name: str | None = Field(default=None, min_length=1)
    app: str | None = None
    framework: Literal["plain", "langgraph", "openai"] = "plain"
    server: Literal["agentkit", "custom"] = "agentkit"
    unavailable_tools: Literal["fail", "skip"] = "fail"

    @field_validator("app")
    @classmethod
    def _is_an_import_path(cls, value: str) -> str:
        if not is_app_path(value):
            raise ValueError("must be module:attribute, such as runtime.main:app")
        return value

    @field_validator("server", mode="before")
    @classmethod
    def _accept_other_spelling(cls, value: object) -> object:
        return "agentkit" if value == "agentbricks" else value


class UserAuth(_Table):
    """The `[auth.user]` table."""

    required: bool = False
    additional_api_scopes: tuple[Scope, ...] = ()


class Auth(_Table):
    user: UserAuth = UserAuth()


class Tool(_Table):
    """One `[[tools]]` table."""

    name: Annotated[str, _matching(r"[A-Za-z0-9_-]{1,64}", "1 to 64 letters, digits, hyphens and underscores")]
    kind: ToolKind
    target: str | None = Field(None, validate_default=True)
    auth: Literal["user", "app"] = "user"
    scopes: tuple[Scope, ...] | None = None

    @field_validator("target")
    @classmethod
    def _suits_the_kind(cls, value: str | None, info: ValidationInfo) -> str | None:
        target = (value or "").replace("`", "")  # SQL's quotes, which come along with a copied name
        if kind := info.data.get("kind"):
            pattern, description = _TARGETS[kind]
            if not re.fullmatch(pattern, target):
                raise ValueError(f"the kind {kind} takes {description}")
        return target or None


class _File(_Table):
    agent: Agent = Agent()
    auth: Auth = Auth()
    tools: tuple[Tool, ...] = ()

    @property
    def acts_as_user(self) -> bool:
        """Whether user authorization is on."""
        return self.auth.user.required or any(tool.auth == "user" for tool in self.tools)

    @field_validator("tools")
    @classmethod
    def _have_their_own_names(cls, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise ValueError(f'more than one has the name "{name}"')
        return tools

    @model_validator(mode="after")
    def _can_act_as_user(self) -> "_File":
        if self.acts_as_user and self.agent.server != "agentkit":
            raise ValueError(
                'agent.server: must be "agentkit" when auth.user.required is true or a tool has auth = "user"'
            )
        return self


class Project(_File):
    """What `agent.toml` says. Without that file, the defaults, rooted in the working directory."""

    root: Path


def find_project() -> Project:
    """Read the nearest `agent.toml`, from the working directory upward."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).is_file():
            return read_project(folder / FILE_NAME)
    return Project(root=here)


def read_project(path: Path) -> Project:
    return parse_project(read_text(path), path)


def parse_project(text: str, path: Path) -> Project:
    try:
        content = _File.model_validate(tomlkit.parse(text).unwrap())
    except TOMLKitError as error:
        raise SetupError(f"Cannot read {path}: {error}") from None
    except ValidationError as error:
        raise SetupError(f"{path}: {describe(error)}") from None
    return Project(root=path.parent, **dict(content))


def read_text(path: Path) -> str:
    """One of the project's own files."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error}") from None


def is_app_path(text: str) -> bool:
    module, _, attribute = text.partition(":")
    return bool(module and attribute) and not module.startswith(".") and not set(text) & set("/\\ ")


def describe(error: ValidationError) -> str:
    """Each mistake by its key, in TOML's words."""
    tables: dict[str, type[_Table]] = {"agent": Agent, "auth": Auth, "user": UserAuth, "tools": Tool}
    problems = []
    for problem in error.errors():
        names = [part for part in problem["loc"] if isinstance(part, str)]
        key = "".join(f".{part}" if isinstance(part, str) else f"[{part}]" for part in problem["loc"])[1:]
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            table = tables[names[-2]] if len(names) > 1 else _File
            text = f"unknown key (the keys here are {', '.join(table.model_fields)})"
        elif problem["type"] == "model_type":
            text = "must be a table"
        elif problem["type"] == "tuple_type":
            text = "must be tables headed [[tools]]" if key == "tools" else 'must be a list, such as ["sql"]'
        problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)
