"""Lakebase's hosts, and the endpoints behind them. Every call that takes a client blocks."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from pydantic import TypeAdapter

from agentkit.errors import SetupError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

T = TypeVar("T")

_HOST = re.compile(r"[a-z0-9-]+\.database\.([a-z0-9-]+\.)*(databricks\.com|azuredatabricks\.net)")
_READ_ONLY = re.compile(r"(?<=^instance)-ro(?=-)|-ro(?=(-pooler)?$)")
_USUAL_LIFETIME = 3600.0


@dataclass(frozen=True)
class Password:
    value: str = field(repr=False)
    lifetime: float


def is_lakebase_host(host: str) -> bool:
    return bool(_HOST.fullmatch(_canonical(host)))


def direct_host(host: str) -> str:
    """The read-write host, without a pooler, that belongs with a Lakebase host."""
    label, _, domain = _canonical(host).partition(".")
    return f"{_READ_ONLY.sub('', label).removesuffix('-pooler')}.{domain}"


def is_pooler_host(host: str) -> bool:
    return is_lakebase_host(host) and _canonical(host).partition(".")[0].endswith("-pooler")


def require_writable_host(host: str) -> None:
    if _READ_ONLY.search(_canonical(host).partition(".")[0]):
        raise SetupError(f"The host {host} is read-only, and AgentKit has to write. Connect to {direct_host(host)}.")


def require_direct_host(host: str) -> None:
    require_writable_host(host)
    if is_pooler_host(host):
        raise SetupError(describe_pooler(host))


def describe_pooler(host: str) -> str:
    return f"The host {host} is Lakebase's pooler, which delivers no notifications. Connect to {direct_host(host)}."


def find_endpoint(client: "WorkspaceClient", host: str) -> str:
    """The `projects/P/branches/B/endpoints/E` that serves `host`, or the name of a database instance."""
    from databricks.sdk.service.postgres import EndpointType

    require_direct_host(host)
    host = _canonical(host)
    api = client.postgres
    endpoints = (
        endpoint
        for project in _visible(api.list_projects)
        for branch in _visible(api.list_branches, project.name)
        for endpoint in _visible(api.list_endpoints, branch.name)
    )
    for endpoint in endpoints:
        status = endpoint.status
        if status and status.hosts and status.hosts.host == host:
            if status.endpoint_type == EndpointType.ENDPOINT_TYPE_READ_ONLY:
                raise SetupError(
                    f"The host {host} is read-only, and AgentKit has to write. "
                    f"Connect to the read-write endpoint of {endpoint.parent} instead."
                )
            return str(endpoint.name)
    for instance in _visible(client.database.list_database_instances):
        if instance.read_write_dns == host:
            return instance.name
    raise SetupError(
        f"No Lakebase endpoint that you can see in {client.config.host} has the host {host}. Sign in to the "
        "database's workspace with --profile, or set LAKEBASE_ENDPOINT to projects/P/branches/B/endpoints/E."
    )


def mint_password(client: "WorkspaceClient", endpoint: str) -> Password:
    """A password for the client's identity. `endpoint` is what `find_endpoint` returns."""
    if "/" in endpoint:
        credential = client.postgres.generate_database_credential(endpoint=endpoint)
        value, expiry = credential.token, credential.expire_time and credential.expire_time.ToJsonString()
    else:
        older = client.database.generate_database_credential(instance_names=[endpoint])
        value, expiry = older.token, older.expiration_time
    if not value:
        raise SetupError(f"Databricks returned no token for {endpoint}. Try again, or give the role a password.")
    left = TypeAdapter(datetime).validate_python(expiry).timestamp() - time.time() if expiry else 0
    # A password that seems to be born expired says only that this machine's clock is wrong.
    return Password(value, left if left > 0 else _USUAL_LIFETIME)


def _canonical(host: str) -> str:
    return host.lower().removesuffix(".")


def _visible(listing: Callable[..., Iterator[T]], *parent: str | None) -> Iterator[T]:
    """Somebody else's project, or one deleted a moment ago, must not end the search."""
    from databricks.sdk.errors import NotFound, PermissionDenied

    try:
        yield from listing(*parent)
    except (NotFound, PermissionDenied):
        return
