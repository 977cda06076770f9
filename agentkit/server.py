"""The application that users build their agent on."""

import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from litestar import Litestar, handlers
from litestar.openapi.spec import OpenAPI
from litestar.types import ControllerRouterHandler

from agentkit.agents.agent import Agent, H
from agentkit.agents.team import Team
from agentkit.api import agents, console, invocations, metrics, probes, schedules, yielding
from agentkit.api.access import Authenticate, access_middleware, cors_config
from agentkit.api.openapi import openapi_config
from agentkit.api.replies import EXCEPTION_HANDLERS
from agentkit.api.shutdown import shutdown_middleware
from agentkit.config.project import find_project
from agentkit.databricks.request_auth import developer_is_the_user, prepare_user_clients
from agentkit.engine.drain import drain_on_signal
from agentkit.engine.running.attempt import Attempt
from agentkit.engine.running.exits import contain_exits
from agentkit.engine.worker import Worker
from agentkit.errors import SetupError
from agentkit.protocols import serving
from agentkit.retry import Retry
from agentkit.service.process import Process
from agentkit.settings import NAMES, Settings
from agentkit.store.threads import in_own_thread
from agentkit.telemetry import logs
from agentkit.telemetry.metrics import Metrics
from agentkit.telemetry.tracing import flush_traces

log = logging.getLogger("agentkit")

F = TypeVar("F", bound=Callable[..., Any])


class DurableAgentServer(Litestar):
    """A Litestar application that serves agents durably. Takes AgentKit's settings and Litestar's arguments."""

    def __init__(
        self,
        route_handlers: Sequence[ControllerRouterHandler] | None = None,
        *,
        authenticate: Authenticate | None = None,
        retry: Retry | None = None,
        **options: Any,
    ) -> None:
        self.settings = Settings(**{name: options.pop(name) for name in NAMES & options.keys()})
        serving.require_extras(self.settings)
        self._team = Team(retry)
        self._process: Process | None = None
        self._metrics = Metrics()
        self._acts_as_user = find_project().acts_as_user
        self._needs_credential = self._acts_as_user and not developer_is_the_user(self.settings)
        logs.install()

        access = access_middleware(self.settings, authenticate, needs_credential=self._needs_credential)
        options["middleware"] = [shutdown_middleware, access, *(options.get("middleware") or ())]
        options["exception_handlers"] = {**EXCEPTION_HANDLERS, **(options.get("exception_handlers") or {})}
        options.setdefault("cors_config", cors_config(self.settings, authenticate))
        options.setdefault("logging_config", None)  # Litestar's own would replace the program's root handlers
        options.setdefault("openapi_config", openapi_config(self.settings.name))
        routers: list[ControllerRouterHandler] = [invocations.router, probes.router, metrics.router]
        if self.settings.has_console:
            routers.append(console.router())
        if self.settings.responses:
            from agentkit.protocols.responses import routes

            routers += routes.handlers()
        self._has_yielding_routes = False
        super().__init__([*routers, *(route_handlers or ())], **options)

    def invoke(self, handler: H) -> H:
        """Registers the function that runs each invocation, whether its caller waits, streams or does neither."""
        return self._team.own.invoke(handler)

    def recover(self, handler: H) -> H:
        """Registers the function that takes over an invocation whose attempt was interrupted."""
        return self._team.own.recover(handler)

    def agent(
        self,
        name: str,
        *,
        retry: Retry | None = None,
        max_active: int | None = None,
        max_active_per_owner: int | None = None,
        public: bool = True,
    ) -> Agent:
        """Adds an agent with handlers of its own. Its caps hold across all replicas. HTTP reaches only a public one."""
        return self._team.add(
            Agent(name, retry=retry, max_active=max_active, max_active_per_owner=max_active_per_owner, public=public)
        )

    def schedule(
        self,
        name: str,
        cron: str,
        *,
        timezone: str = "UTC",
        input: Any = (),
        agent: str | None = None,
        session_id: str | None = None,
    ) -> None:
        """Starts one invocation at each tick of `cron`, however many replicas run."""
        fields = {"cron": cron, "timezone": timezone, "input": input, "agent": agent, "session_id": session_id}
        self._team.add_schedule(name, fields)

    def on_finish(self, handler: H) -> H:
        """Registers a function of (invocation, context) that runs at least once after each invocation has ended."""
        self._team.add_on_finish(handler)
        return handler

    def get(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add_route(handlers.get(path, **options))

    def post(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add_route(handlers.post(path, **options))

    def put(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add_route(handlers.put(path, **options))

    def patch(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add_route(handlers.patch(path, **options))

    def delete(self, path: str, **options: Any) -> Callable[[F], F]:
        def add(function: F) -> F:
            # Litestar's default is always 204, with which it refuses a function that returns a body.
            status = 204 if inspect.signature(function).return_annotation in (None, "None") else 200
            with_status: dict[str, Any] = {"status_code": status, **options}
            return self._add_route(handlers.delete(path, **with_status))(function)

        return add

    def register(self, value: ControllerRouterHandler) -> None:  # type: ignore[override]
        earlier = list(self.routes)
        super().register(value)
        # A further verb replaces its path's route, but Litestar keeps the OPTIONS handler that it made for the first
        # route, whose `methods` it reads. So all the routes that a path has had share one set.
        for replaced, route in zip(earlier, self.routes, strict=False):
            if replaced is not route:
                replaced.methods.update(route.methods)
                route.methods = replaced.methods

    @property
    def openapi_schema(self) -> OpenAPI:
        self._add_yielding_routes()  # a tool may ask for the document of a server that never starts
        return super().openapi_schema

    @asynccontextmanager
    async def lifespan(self) -> AsyncGenerator[None, None]:
        """Runs the engine inside the program's own hooks, so that what they open is there for every handler."""
        self._check()
        self._warn_of_limits()
        async with super().lifespan(), self._sending_webhooks():
            self._add_yielding_routes()
            if self._needs_credential:
                await in_own_thread(prepare_user_clients)
            application, roster = self._team.name_application(), self._team.roster(self.settings)
            worker = Worker(self.settings, application, self._run_handler, roster, self._metrics)
            await worker.start()
            self._process = Process(worker)
            with drain_on_signal(worker), contain_exits():
                try:
                    yield
                finally:
                    await worker.stop()
                    self._process = None
                    await flush_traces()

    @asynccontextmanager
    async def _sending_webhooks(self) -> AsyncGenerator[None, None]:
        if not self.settings.webhook_urls:
            yield
            return
        from agentkit.agents.webhooks import webhook_agent

        async with webhook_agent(self.settings, self._metrics) as agent:
            self._team.built_in[agent.name] = agent
            try:
                yield
            finally:
                del self._team.built_in[agent.name]

    def _check(self) -> None:
        if self._needs_credential and not (self.settings.trust_proxy or self.settings.on_databricks_apps):
            raise SetupError(
                "agent.toml asks for user authorization, and a user's token is taken only from a trusted proxy. "
                "Run on Databricks Apps, set trust_proxy (AGENTKIT_TRUST_PROXY), or use `agentkit dev`."
            )
        if self._needs_credential and self.settings.concurrency == 0:
            raise SetupError(
                "agent.toml asks for user authorization, so an invocation can run only in the process that accepted "
                "it. Set concurrency (AGENTKIT_CONCURRENCY) above 0."
            )
        if self.settings.webhook_urls and not self.settings.webhook_secret:
            raise SetupError(
                "webhook_urls is set, so webhooks need a key to be signed with. Set webhook_secret "
                "(AGENTKIT_WEBHOOK_SECRET) to the output of: echo whsec_$(openssl rand -base64 32)"
            )
        self._team.check(self.settings, needs_credential=self._needs_credential)

    def _warn_of_limits(self) -> None:
        self._team.warn_of_limits()
        if self._acts_as_user:
            log.warning(
                "User authorization is on. A user's token is never stored, so an invocation that has one cannot be "
                "recovered: after a crash or a deploy it fails with MCP_USER_AUTH_RECOVERY_UNSUPPORTED."
            )

    def _add_route(self, route: handlers.HTTPRouteHandler) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.register(route(function))
            return function

        return add

    def _add_yielding_routes(self) -> None:
        if not self._has_yielding_routes:
            self._has_yielding_routes = True
            yielding.register_where_free(self, [invocations.signal, agents.list_agents])
            if self.settings.has_schedule_routes:
                yielding.register_if_all_free(self, schedules.PATH, schedules.ROUTES)
            if self.settings.has_conversation_routes:
                from agentkit.conversations.routes import register

                register(self)
            if self.settings.responses:
                from agentkit.protocols.responses import routes

                routes.register(self, self.settings)
            serving.register(self, self.settings)
            if self.settings.has_console:
                console.register(self)

    def _run_handler(self, input: Any, attempt: Attempt) -> Awaitable[Any]:
        return self._team.run(input, attempt)
