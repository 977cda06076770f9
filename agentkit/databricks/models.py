"""Where a workspace serves a model, and whether it has that model."""

import logging
import re
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import TYPE_CHECKING

from agentkit.config import signing_in
from agentkit.errors import SetupError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

log = logging.getLogger("agentkit")

GATEWAY = "/ai-gateway/mlflow/v1"
SERVING = "/serving-endpoints"
CHECK_SECONDS = 20

_HOSTED = "databricks-"
_RETIRED = re.compile(r"Unity (AI )?Gateway|Unity Catalog model service", re.IGNORECASE)
_EXAMPLES = "a model service, as in databricks:/system.ai.gpt-oss-120b, or a serving endpoint, as in databricks:/my-llm"
# A 404 with another code, or with none, says only that the workspace lacks the API that was asked.
_NO_SUCH_THING = re.compile(r"NOT_FOUND|\w+_DOES_NOT_EXIST")


def read_name(text: str) -> str:
    """The model's name in what follows `databricks:`, without the quotes that come along with a name from SQL."""
    name = text.replace("`", "").strip().strip("/").strip()
    if not name:
        raise SetupError(f"AGENTKIT_MODEL must name {_EXAMPLES}.")
    return name


def is_service(name: str) -> bool:
    """A model service of Unity Gateway is called catalog.schema.name. A serving endpoint's name has no dots."""
    return name.count(".") == 2


def _successor_of(name: str) -> str | None:
    """The model service that takes over when Databricks retires its own serving endpoint `name`."""
    is_hosted = name.startswith(_HOSTED) and not is_service(name)
    return f"system.ai.{name.removeprefix(_HOSTED)}" if is_hosted else None


def successor_after(name: str, status: int, reply: str) -> str | None:
    """The model service to ask instead, if this refusal of a query means that the endpoint `name` has been retired.

    A missing grant or a rate limit does not mean that. A user's provisioned throughput has no successor in `system.ai`.
    """
    is_retired = status in (403, 501) and _RETIRED.search(reply) and "provisioned throughput" not in reply
    return _successor_of(name) if status == 404 or is_retired else None


def check_model(client: "WorkspaceClient", name: str) -> None:
    """Raises `SetupError` if the workspace says that it has no such chat model. It only reads, and calls no model.

    If the workspace will not say, or takes longer than `CHECK_SECONDS`, a warning is logged and the model passes.
    """
    name = read_name(name)
    if not re.fullmatch(r"[\w-]+|[\w-]+(\.[\w-]+){2}", name):
        raise SetupError(f"{name!r} is not the name of a model. AGENTKIT_MODEL must name {_EXAMPLES}.")
    try:
        problem = _in_time(partial(_service_problem if is_service(name) else _endpoint_problem, client, name))
    except (OSError, ValueError) as error:  # the SDK's own errors are of these kinds
        # The error's text may hold a log of the request.
        reason = getattr(error, "error_code", None) or type(error).__name__
        log.warning("Could not check that the workspace has the model %s (%s).", name, reason)
        return
    if problem:
        raise SetupError(problem)


def _service_problem(client: "WorkspaceClient", name: str) -> str | None:
    from databricks.sdk.errors import NotFound

    try:
        client.ai_gateway.get_model_service(f"model-services/{name}")
    except NotFound as error:
        if not _NO_SUCH_THING.fullmatch(error.error_code or ""):
            raise
        return (
            f'The workspace has no model service "{name}". Set AGENTKIT_MODEL to databricks:/ and one of the names '
            "that `databricks ai-gateway list-model-services` shows."
        )
    return None


def _endpoint_problem(client: "WorkspaceClient", name: str) -> str | None:
    from databricks.sdk.errors import NotFound

    try:
        endpoint = client.serving_endpoints.get(name)
    except NotFound as error:
        if not _NO_SUCH_THING.fullmatch(error.error_code or ""):
            raise
        if (successor := _successor_of(name)) and not _service_problem(client, successor):
            return None
        return (
            f'The workspace has no serving endpoint "{name}". Set AGENTKIT_MODEL to databricks:/ and one of the names '
            "that `databricks serving-endpoints list` shows, or, for a model that Databricks hosts, its full name, "
            "as in databricks:/system.ai.gpt-oss-120b."
        )
    if endpoint.task == "llm/v1/embeddings":
        return f'The serving endpoint "{name}" makes embeddings. Set AGENTKIT_MODEL to a chat model.'
    return None


def _in_time(ask: Callable[[], str | None]) -> str | None:
    """The SDK takes no limit for one call. A daemon thread does not keep a command from ending."""
    answer = signing_in.begin(ask)
    if not wait([answer], CHECK_SECONDS).done:
        raise TimeoutError
    return answer.result()
