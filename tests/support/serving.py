"""A stand-in workspace's models: Unity Gateway's model services, and serving endpoints.

The sources that its rules name:

    the guide    docs.databricks.com/aws/en/ai-gateway/migrate-to-unity-gateway
    the skills   Databricks' agent skills on migrating to Unity Gateway and on model serving in apps, which quote errors
    the SDK      databricks-sdk 0.178: `AiGatewayAPI.get_model_service` and `ServingEndpointsAPI.get`

No source gives the codes with which an unknown model is refused, so those follow the SDK's mapping of errors.
"""

import httpx

from tests.support.replies import Raw, Refusal

HOSTED = ("gpt-oss-120b", "claude-sonnet-4-5", "meta-llama-3-3-70b-instruct")


class Serving:
    """As in a new workspace, the gateway is there and is enforced (the guide)."""

    def __init__(self, workspace):
        self.has_gateway = True
        self.enforces_gateway = True
        self.services = {f"system.ai.{name}" for name in HOSTED}
        self.hosted_endpoints = {f"databricks-{name}" for name in HOSTED}
        self.own_endpoints = {}
        """The task of each, such as "llm/v1/chat", by its name."""
        self.forbidden = set()
        """Services and endpoints on which the caller has no privilege."""
        self.model = None
        """The `tests.support.model.Model` that answers for all of them."""
        workspace.route("GET", "/api/2.1/unity-catalog/model-services/([^/]+)", self._describe_service)
        workspace.route("GET", "/api/2.0/serving-endpoints/([^/]+)", self._describe_endpoint)
        workspace.route("POST", "/ai-gateway/mlflow/v1/chat/completions", self._query_service)
        workspace.route("POST", "/serving-endpoints/chat/completions", self._query_endpoint)

    def _describe_service(self, call, name):
        if not self.has_gateway:
            raise Refusal(404, "ENDPOINT_NOT_FOUND", f"No API found for '{call.method} {call.path}'")
        if name not in self.services:
            raise Refusal(404, "NOT_FOUND", f"Model service '{name}' does not exist.")
        if name in self.forbidden:  # reading one takes a privilege on it, such as EXECUTE (the SDK)
            raise Refusal(403, "PERMISSION_DENIED", f"User does not have EXECUTE on '{name}'.")
        return {"name": f"model-services/{name}"}

    def _describe_endpoint(self, call, name):
        if name not in {*self.hosted_endpoints, *self.own_endpoints}:
            raise Refusal(404, "RESOURCE_DOES_NOT_EXIST", f"Endpoint with name '{name}' does not exist.")
        if name in self.forbidden:
            raise Refusal(403, "PERMISSION_DENIED", f"User does not have permission on the endpoint '{name}'.")
        return {"name": name, "task": self.own_endpoints.get(name, "llm/v1/chat")}

    def _query_service(self, call):
        # A client that moves to the gateway changes the model's name as well as the address (the skills).
        self._describe_service(call, call.json["model"])
        return self._answer(call)

    def _query_endpoint(self, call):
        name = call.json["model"]
        self._describe_endpoint(call, name)
        # "Enforce Unity Gateway" ends Databricks' own endpoints, in these words, and leaves a user's (the skills).
        if self.has_gateway and self.enforces_gateway and name in self.hosted_endpoints:
            raise Refusal(
                403,
                "PERMISSION_DENIED",
                f"Querying pay-per-token foundation model endpoint '{name}' is disabled for this workspace. "
                "Please use Unity Gateway.",
            )
        return self._answer(call)

    def _answer(self, call):
        name, request = call.json["model"], call.json
        # Open-weight models refuse it (github.com/anomalyco/opencode, issue 31156; continuedev/continue, issue 12936).
        if "stream_options" in request and "llama" in name:
            raise Refusal(400, "BAD_REQUEST", 'Bad request: json: unknown field "stream_options"')
        # The gateway refuses a tool's unknown fields (github.com/databricks/unity-gateway, pull request 52). That
        # source is about another field, so the choice of this one and the words are ours.
        if "claude" in name and any("strict" in tool["function"] for tool in request.get("tools", ())):
            raise Refusal(400, "BAD_REQUEST", "A tool has the unknown field strict.")
        # GPT-OSS gives its content as a list of typed parts (github.com/posit-dev/chatlas, pull request 397).
        quirks = "reasoning-parts" if "gpt-oss" in name else ""
        url = f"{self.model.url}/v1/chat/completions"
        reply = httpx.post(url, content=call.body, headers={"X-Quirks": quirks}, timeout=30, trust_env=False)
        return Raw(reply.status_code, reply.headers["Content-Type"], reply.content)
