"""Finds and reads a project's `agent.toml`."""

from pathlib import Path
from typing import Literal

import tomlkit
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from tomlkit.exceptions import TOMLKitError

from agentkit.errors import SetupError

FILE_NAME = "agent.toml"


class Agent(BaseModel):
    """The `[agent]` table."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: str | None = Field(default=None, min_length=1)
    app: str | None = None
    framework: Literal["plain", "langgraph", "openai"] = "plain"
    server: Literal["agentkit", "custom"] = "agentkit"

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


class UserAuth(BaseModel):
    """The `[auth.user]` table."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    required: bool = False
    additional_api_scopes: tuple[str, ...] = ()


class Auth(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    user: UserAuth = UserAuth()


class Tool(BaseModel):
    """One `[[tools]]` table."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: str
    kind: Literal["genie", "sql", "ai-search", "uc-function", "mcp", "sandbox"]
    target: str | None = None
    auth: Literal["user", "app"] = "user"
    scopes: tuple[str, ...] | None = None


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: Agent = Agent()
    auth: Auth = Auth()
    tools: tuple[Tool, ...] = ()


class Project(BaseModel):
    """What `agent.toml` says. Without that file, the defaults, rooted in the working directory."""

    model_config = ConfigDict(frozen=True)

    root: Path
    agent: Agent = Agent()
    auth: Auth = Auth()
    tools: tuple[Tool, ...] = ()

    @property
    def acts_as_user(self) -> bool:
        """Whether user authorization is on."""
        return self.auth.user.required or any(tool.auth == "user" for tool in self.tools)


def find_project() -> Project:
    """Read the nearest `agent.toml`, from the working directory upward."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).is_file():
            return read_project(folder / FILE_NAME)
    return Project(root=here)


def read_project(path: Path) -> Project:
    try:
        content = _File.model_validate(tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap())
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, TOMLKitError) as error:
        raise SetupError(f"Cannot read {path}: {error}") from None
    except ValidationError as error:
        raise SetupError(f"{path}: {_describe(error)}") from None
    return Project(root=path.parent, agent=content.agent, auth=content.auth, tools=content.tools)


def is_app_path(text: str) -> bool:
    module, _, attribute = text.partition(":")
    return bool(module and attribute) and not module.startswith(".") and not set(text) & set("/\\ ")


def _describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        location, text = problem["loc"], problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            table = Agent if len(location) > 1 else _File
            text = f"unknown key (the keys here are {', '.join(table.model_fields)})"
        elif problem["type"] == "model_type":
            text = "must be a table"
        problems.append(f"{'.'.join(map(str, location))}: {text}")
    return "; ".join(problems)
