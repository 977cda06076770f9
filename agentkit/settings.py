"""Settings: a keyword argument, else `AGENTKIT_<NAME>` in the environment or `.env`, else the default."""

import os
import re
import unicodedata
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AnyHttpUrl, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, DotEnvSettingsSource, NoDecode, SettingsConfigDict

from agentkit.config.conninfo import read_conninfo
from agentkit.config.project import find_project
from agentkit.config.webhook_urls import parse_url
from agentkit.errors import SetupError

MIB = 1024 * 1024
LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1"))

_LIBPQ_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")
# pydantic reserves the attribute `schema`, and an alias gets no prefix, so the alias spells the prefix out.
_SCHEMA_ALIAS = "agentkit_schema"
_MEMORY_SUFFIX = "_memory"
_LONGEST_SCHEMA = 63 - len(_MEMORY_SUFFIX)
# Heartbeats store some settings, and one too large for its column would fail them all.
_MAX_IN_HEARTBEAT = 10**9
_ENDPOINT = re.compile(r"projects/[\w-]+/branches/[\w-]+/endpoints/[\w-]+|[\w-]+", re.ASCII)
_NOT_UTF8 = "The file .env is not UTF-8 text. Save it as UTF-8."


class _Source(BaseSettings):
    model_config = SettingsConfigDict(
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )


class _Unprefixed(_Source):
    """Read apart, so that `AGENTKIT_DATABASE_URL` in `.env` wins over `DATABASE_URL` in the environment."""

    database_url: str | None = Field(None, repr=False)
    lakebase_endpoint: str | None = None


class Settings(_Source):
    """How a server or a command is configured. Durations are seconds. A keyword of `None` counts as not given."""

    model_config = SettingsConfigDict(env_prefix="AGENTKIT_")

    database_url: str | None = Field(None, repr=False)
    lakebase_endpoint: str | None = None
    schema_name: str = Field("agentkit", validation_alias=_SCHEMA_ALIAS)
    name: str = Field(default_factory=lambda: find_project().agent.name or "agent")
    version: str | None = Field(None, max_length=128, coerce_numbers_to_str=True)
    concurrency: int = Field(1000, ge=0, le=_MAX_IN_HEARTBEAT)
    agents: Annotated[tuple[str, ...] | None, NoDecode] = None
    max_active: int | None = Field(None, ge=1, le=_MAX_IN_HEARTBEAT)
    max_active_per_owner: int | None = Field(None, ge=1, le=_MAX_IN_HEARTBEAT)
    heartbeat_interval: float = Field(1, gt=0)
    stale_after: float = Field(4, gt=0, le=_MAX_IN_HEARTBEAT)
    timeout: float | None = Field(None, gt=0)
    stall_limit: float = Field(300, gt=0)
    drain_timeout: float = Field(10, ge=0)
    max_payload_bytes: int = Field(16 * MIB, gt=0, le=64 * MIB)
    max_queued: int = Field(100_000, ge=0)
    max_queued_per_owner: int | None = Field(None, ge=0, le=_MAX_IN_HEARTBEAT)
    max_crashes: int | None = Field(None, ge=1, le=_MAX_IN_HEARTBEAT)
    max_buffered_bytes: int = Field(256 * MIB, ge=MIB)
    step_threads: int = Field(64, ge=1)
    retention_days: float | None = Field(None, gt=0)
    session_retention_days: float | None = Field(None, gt=0)
    api_token: SecretStr | None = None
    operator_token: SecretStr | None = None
    trust_proxy: Annotated[tuple[IPv4Network | IPv6Network, ...], NoDecode] = ()
    no_auth: bool = False
    allowed_origins: Annotated[tuple[str, ...], NoDecode] = ()
    console: bool | None = None
    responses: bool = False
    responses_style: Literal["mlflow", "openai"] = "mlflow"
    protocols: Annotated[tuple[Literal["ai-sdk", "ag-ui", "mcp", "a2a"], ...], NoDecode] = ()
    conversations: bool | None = None
    schedules: bool | None = None
    webhook_urls: Annotated[tuple[AnyHttpUrl, ...], NoDecode] = ()
    webhook_secret: SecretStr | None = None
    dev: bool = False

    def __init__(self, **keywords: Any) -> None:
        if unknown := sorted(keywords.keys() - NAMES):
            raise SetupError(f"Unknown setting {', '.join(unknown)}. The settings are {', '.join(sorted(NAMES))}.")
        given = {_SCHEMA_ALIAS if key == "schema" else key: v for key, v in keywords.items() if v is not None}
        files: dict[str, Any] = {"_env_file": _env_files()}
        try:
            super().__init__(**files, **given)
            unprefixed = _Unprefixed(**files)
        except ValidationError as error:
            raise SetupError(_describe(error)) from None
        except UnicodeDecodeError:
            raise SetupError(_NOT_UTF8) from None
        if self.database_url is None:
            object.__setattr__(self, "database_url", unprefixed.database_url)
        if endpoint := self.lakebase_endpoint or unprefixed.lakebase_endpoint:
            object.__setattr__(self, "lakebase_endpoint", _checked_endpoint(endpoint))

    @property
    def has_database(self) -> bool:
        return bool(self.database_url) or any(os.environ.get(name) for name in _LIBPQ_VARIABLES)

    @property
    def conninfo(self) -> str:
        """The string to give libpq; empty when the `PG*` variables say everything."""
        if not self.has_database:
            raise SetupError(
                "No database is configured. Set DATABASE_URL (or AGENTKIT_DATABASE_URL, or the PG* variables), "
                "or run `agentkit dev`, which starts a local Postgres."
            )
        return read_conninfo(self.database_url) if self.database_url else ""

    @property
    def has_console(self) -> bool:
        return self.dev if self.console is None else self.console

    @property
    def has_conversation_routes(self) -> bool:
        return self.dev if self.conversations is None else self.conversations

    @property
    def has_schedule_routes(self) -> bool:
        return self.dev if self.schedules is None else self.schedules

    @property
    def memory_schema(self) -> str:
        """Where transcripts and memories are, out of retention's reach."""
        return self.schema_name + _MEMORY_SUFFIX

    @property
    def on_databricks_apps(self) -> bool:
        # Never read from `.env`: a copied file must not make a laptop believe forwarded headers.
        return bool(os.environ.get("DATABRICKS_APP_NAME"))

    @field_validator("schema_name")
    @classmethod
    def _is_a_private_schema(cls, value: str) -> str:
        if not 1 <= len(value.encode()) <= _LONGEST_SCHEMA or "\0" in value:
            raise ValueError(f"must be 1 to {_LONGEST_SCHEMA} bytes long, without NUL")
        if value.endswith(_MEMORY_SUFFIX):
            raise ValueError(f"must not end in {_MEMORY_SUFFIX}, which marks the schema of an agent's memory")
        # A search path reads "$user" as the role's name, however it is quoted.
        if value in ("public", "information_schema", "$user") or value.startswith("pg_"):
            raise ValueError(f"must name a schema for the agent alone, not {value}")
        return value

    @field_validator("version", mode="before")
    @classmethod
    def _trim_version(cls, value: object) -> object:
        # A version read from a file or a command ends in a newline, and is blank if there was none.
        return value.strip() or None if isinstance(value, str) else value

    @field_validator("name", "version")
    @classmethod
    def _is_a_line_of_text(cls, value: str | None) -> str | None:
        if value is None:
            return None
        if not value.strip() or any(unicodedata.category(character) in ("Cc", "Cs") for character in value):
            raise ValueError("must be text without control characters, and not empty")
        # Names that look the same must claim the same schema.
        return unicodedata.normalize("NFC", " ".join(value.split()))

    @field_validator("api_token", "operator_token")
    @classmethod
    def _fits_in_a_header(cls, value: SecretStr | None) -> SecretStr | None:
        if value is None:
            return None
        token = value.get_secret_value().strip()  # a secret read from a file ends in a newline
        if not re.fullmatch(r"[ -~]+", token):
            raise ValueError("must be printable ASCII, and not empty")
        return SecretStr(token)

    @field_validator("trust_proxy", mode="before")
    @classmethod
    def _read_networks(cls, value: object) -> object:
        word = str(value).strip().lower()
        if word in ("true", "1", "yes", "on"):
            return LOOPBACK
        if word in ("false", "0", "no", "off"):
            return ()
        try:
            return tuple(ip_network(item, strict=False) for item in _items(value))
        except ValueError:
            raise ValueError("must be true, false, or IP addresses and networks such as 10.0.0.0/8") from None

    @field_validator("allowed_origins", mode="before")
    @classmethod
    def _read_origins(cls, value: object) -> object:
        # Browsers send an origin in lower case with no final slash; people copy one from the address bar.
        origins = tuple(item.lower().rstrip("/") for item in _items(value))
        if not all(re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s\"]+", origin) for origin in origins):
            raise ValueError("must be origins such as https://app.example.com, separated by commas, or *")
        return origins

    @field_validator("agents", "protocols", mode="before")
    @classmethod
    def _read_names(cls, value: object) -> object:
        return None if value is None else _items(value)

    @field_validator("webhook_urls", mode="before")
    @classmethod
    def _read_prefixes(cls, value: object) -> object:
        prefixes = [parse_url(item) for item in _items(value)]
        if any(prefix.query or "*" in str(prefix) for prefix in prefixes):
            raise ValueError("must be prefixes such as https://example.com/hooks, with no query and no *")
        return prefixes

    @field_validator("webhook_secret")
    @classmethod
    def _is_a_signing_key(cls, value: SecretStr | None) -> SecretStr | None:
        if value is None:
            return None
        secret = value.get_secret_value().strip()
        key = secret.removeprefix("whsec_").rstrip("=")
        if not re.fullmatch(r"[A-Za-z0-9+/]+", key) or len(key) % 4 == 1:
            raise ValueError("must be whsec_ and then base64, as from: echo whsec_$(openssl rand -base64 32)")
        return SecretStr(secret)

    @model_validator(mode="after")
    def _survives_missed_heartbeats(self) -> "Settings":
        if round(self.stale_after - 3 * self.heartbeat_interval, 9) < 0:
            raise ValueError(
                f"stale_after ({self.stale_after:g}) must be at least three times "
                f"heartbeat_interval ({self.heartbeat_interval:g})"
            )
        return self

    @model_validator(mode="after")
    def _keeps_operators_apart(self) -> "Settings":
        if self.operator_token and self.operator_token == self.api_token:
            raise ValueError("operator_token must differ from api_token, or every caller would be an operator")
        return self


NAMES = frozenset("schema" if name == "schema_name" else name for name in Settings.model_fields)


def read_env_file() -> dict[str, str]:
    """The variables in `.env`, for those that a library would look for only in the environment."""
    try:
        saved = DotEnvSettingsSource(_Source, env_file=_env_files(), case_sensitive=True).env_vars
    except UnicodeDecodeError:
        raise SetupError(_NOT_UTF8) from None
    return {name: value for name, value in saved.items() if value}


def read_variable(name: str) -> str:
    """From the environment, else from `.env`; empty if it is in neither."""
    return (os.environ.get(name) or read_env_file().get(name, "")).strip()


def _env_files() -> tuple[Path, Path]:
    return find_project().root / ".env", Path(".env")


def _items(value: object) -> list[str]:
    parts = value if isinstance(value, list | tuple | set | frozenset) else str(value).split(",")
    return [text for part in parts if (text := str(part).strip())]


def _describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["loc"]:
            name = str(problem["loc"][0]).removeprefix("agentkit_")
            text = f"{name} (AGENTKIT_{name.upper()}) {text}"
        problems.append(text)
    return f"Invalid setting: {'; '.join(problems)}."


def _checked_endpoint(pasted: str) -> str:
    endpoint = pasted.strip().strip("'\"/")
    if not _ENDPOINT.fullmatch(endpoint):
        raise SetupError(
            "Invalid setting: lakebase_endpoint (AGENTKIT_LAKEBASE_ENDPOINT or LAKEBASE_ENDPOINT) must be "
            "projects/P/branches/B/endpoints/E, or the name of a database instance."
        )
    return endpoint
