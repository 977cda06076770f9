"""The application that users build their agent on."""

import inspect
import logging
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from litestar import Litestar, handlers
from litestar.openapi.spec import OpenAPI
from litestar.types import ControllerRouterHandler
from litestar.utils import is_async_callable

from agentkit.api import console, invocations, metrics, probes, yielding
from agentkit.api.access import Authenticate, access_middleware, cors_config
from agentkit.api.openapi import openapi_config
from agentkit.api.replies import EXCEPTION_HANDLERS
from agentkit.api.shutdown import shutdown_middleware
from agentkit.config.project import find_project
from agentkit.context import InvocationContext
from agentkit.databricks.request_auth import developer_is_the_user, prepare_user_clients
from agentkit.engine.drain import drain_on_signal
from agentkit.engine.running.attempt import Attempt
from agentkit.engine.running.exits import contain_exits
from agentkit.engine.worker import Worker
from agentkit.errors import SetupError
from agentkit.retry import Retry
from agentkit.service.process import Process
from agentkit.settings import NAMES, Settings
from agentkit.store.threads import in_own_thread
from agentkit.store.values import storable_text
from agentkit.telemetry import logs
from agentkit.telemetry.metrics import Metrics
from agentkit.telemetry.tracing import flush_traces

log = logging.getLogger("agentkit")

Handler = Callable[[Any, InvocationContext], Awaitable[Any]]
H = TypeVar("H", bound=Handler)
F = TypeVar("F", bound=Callable[..., Any])


class DurableAgentServer(Litestar):
    """A Litestar application that serves one agent durably. Takes AgentKit's settings and Litestar's arguments."""

    def __init__(
        self,
        route_handlers: Sequence[ControllerRouterHandler] | None = None,
        *,
        authenticate: Authenticate | None = None,
        retry: Retry | None = None,
        **options: Any,
    ) -> None:
        self.settings = Settings(**{name: options.pop(name) for name in NAMES & options.keys()})
        if not isinstance(retry, Retry | None):
            raise TypeError(f"retry takes a Retry, such as Retry(attempts=3), not {retry!r:.80}")
        self._retry = retry
        self._handlers: dict[str, Handler] = {}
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
        routers = [invocations.router, probes.router, metrics.router]
        if self.settings.has_console:
            routers.append(console.router())
        if self.settings.responses:
            from agentkit.protocols.responses import routes

            routers += routes.routers()
        self._yielding_routes = [invocations.signal]
        super().__init__([*routers, *(route_handlers or ())], **options)

    def invoke(self, handler: H) -> H:
        """Registers the function that runs each invocation, whether its caller waits, streams or does neither."""
        self._add_handler("invoke", handler)
        return handler

    def recover(self, handler: H) -> H:
        """Registers the function that takes over an invocation whose attempt was interrupted."""
        self._add_handler("recover", handler)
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
        async with super().lifespan():
            self._add_yielding_routes()
            if self._needs_credential:
                await in_own_thread(prepare_user_clients)
            application = _name_application(self._handlers["invoke"])
            worker = Worker(
                self.settings,
                application,
                self._run_handler,
                can_recover="recover" in self._handlers,
                retry=self._retry,
                metrics=self._metrics,
            )
            await worker.start()
            self._process = Process(worker)
            with drain_on_signal(worker), contain_exits():
                try:
                    yield
                finally:
                    await worker.stop()
                    self._process = None
                    await flush_traces()

    def _check(self) -> None:
        if "invoke" not in self._handlers:
            raise SetupError("The server has no invoke handler. Decorate an async function with @app.invoke.")
        if self._retry and "recover" not in self._handlers:
            raise SetupError("A retry runs the recover handler, and there is none. Add @app.recover to a handler.")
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

    def _warn_of_limits(self) -> None:
        if "recover" not in self._handlers:
            log.warning("There is no @app.recover handler, so an invocation cut short by a crash or a deploy fails.")
        if self._acts_as_user:
            log.warning(
                "User authorization is on. A user's token is never stored, so an invocation that has one cannot be "
                "recovered: after a crash or a deploy it fails with MCP_USER_AUTH_RECOVERY_UNSUPPORTED."
            )

    def _add_handler(self, role: str, handler: Handler) -> None:
        if not is_async_callable(handler):
            raise TypeError(f"The {role} handler must be an async function that returns its result.")
        try:
            # A decorator may supply arguments, so the signature that counts is the wrapper's own.
            inspect.signature(handler, follow_wrapped=False).bind("input", "context")
        except TypeError as error:
            raise TypeError(f"The {role} handler must take two arguments, (input, context): {error}.") from None
        if role in self._handlers:
            raise ValueError(f"This server already has its {role} handler.")
        self._handlers[role] = handler

    def _add_route(self, route: handlers.HTTPRouteHandler) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.register(route(function))
            return function

        return add

    def _add_yielding_routes(self) -> None:
        yielding.register_where_free(self, self._yielding_routes)
        self._yielding_routes = []

    def _run_handler(self, input: Any, attempt: Attempt) -> Awaitable[Any]:
        context = InvocationContext(attempt)
        # A wake goes to any worker, also to one of a release that has dropped its recover handler.
        recover = self._handlers.get("recover") if context.is_recovery else None
        return (recover or self._handlers["invoke"])(input, context)


def _name_application(handler: Handler) -> str:
    """Such as shop/runtime/main.py:invoke. It is the same for all replicas, and stays so when the code is edited."""
    named = handler if hasattr(handler, "__qualname__") else type(handler)
    path = Path(getattr(sys.modules.get(named.__module__), "__file__", None) or named.__module__).absolute()
    depth = named.__module__.count(".") + (path.name == "__init__.py")
    return storable_text(f"{'/'.join(path.parts[-depth - 2 :])}:{named.__qualname__}")
