"""Guesses what a command is going to import. Whatever this misses, the child imports for itself."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_ALWAYS = (
    "agentkit.server",
    "agentkit.cli.serve",
    "agentkit.cli.invocations",
    "agentkit.cli.invoke",
    "agentkit.chat",
    "agentkit.client",
    "agentkit.client.blocking",
    "agentkit.memory.client",
    "agentkit.store.migrations.migrate",
    "alembic.command",
    "anyio._backends._asyncio",
    "httpcore",
    "litestar._kwargs",
    "litestar.plugins.pydantic",
    "sqlalchemy.dialects.postgresql.psycopg",
    "uvicorn.lifespan.on",
    "uvicorn.loops.auto",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
    "uvloop",
)
_SDK = ("databricks.sdk",)
_OPENAI_CLIENT = ("openai.resources", "openai.lib.streaming.chat", "httpcore2")
# AgentKit acts on whether a framework is loaded, so only an application that imports one gets it.
_FRAMEWORKS = {
    r"agentkit\.langgraph|langchain": ("langchain.agents", "langchain_openai", "agentkit.langgraph", *_OPENAI_CLIENT),
    r"agentkit\.openai|agents\b": ("agents", "agents.mcp", "agentkit.openai", *_OPENAI_CLIENT),
    r"agentkit\.mlflow|mlflow\.(pyfunc|types)": ("mlflow.pyfunc.model", "mlflow.types.responses"),
}


def modules_for(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[str, ...]:
    apps = (word.partition(":")[0].replace(".", "/") for word in command if re.fullmatch(r"[\w.]{1,200}:app", word))
    files = [folder / f"{app}.py" for app in apps for folder in (cwd, Path(env["PYTHONPATH"]))]
    source = "\n".join(_with_siblings(file) for file in (cwd / "runtime/adapter.py", *files) if file.exists())
    imported = (modules for name, modules in _FRAMEWORKS.items() if re.search(rf"(?m)^from ({name})", source))
    return (*_ALWAYS, *(_SDK if "DATABRICKS_HOST" in env else ()), *(each for modules in imported for each in modules))


def _with_siblings(file: Path) -> str:
    """A file's text, and that of the files beside it which it imports."""
    text = file.read_text(errors="replace")
    siblings = (file.with_name(f"{name}.py") for name in re.findall(r"(?m)^from \.(\w+) import", text))
    return "\n".join([text, *(each.read_text() for each in siblings if each.exists())])
