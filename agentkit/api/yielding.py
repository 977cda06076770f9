"""Built-in routes that are newer than the first release. A program may have its own in their place, which wins."""

import logging
from collections.abc import Iterable
from copy import deepcopy

from litestar import Litestar
from litestar.handlers import HTTPRouteHandler
from litestar.routes import ASGIRoute, BaseRoute
from litestar.utils import join_paths

log = logging.getLogger("agentkit")

_PARAMETER = "{}"


def register_where_free(app: Litestar, handlers: Iterable[HTTPRouteHandler]) -> None:
    for handler in handlers:
        register_if_free(app, handler)


def register_if_free(app: Litestar, handler: HTTPRouteHandler) -> bool:
    """Returns whether it did. Litestar cannot take a route back, so call this once the program has added its own."""
    (own_path,) = handler.paths
    path = join_paths([app.path, own_path])
    if rival := next((route for route in app.routes if _would_displace(handler, path, route)), None):
        log.info("The built-in route %s gives way to the program's %s.", path, rival.path)
        return False
    app.register(deepcopy(handler))  # registering ties a handler to one application
    return True


def register_if_all_free(app: Litestar, prefix: str, handlers: Iterable[HTTPRouteHandler]) -> bool:
    """For routes that belong together. They all give way if the program has any route at or under their prefix."""
    ours = _shape(join_paths([app.path, prefix]))
    rivals = (route for route in app.routes if _shape(route.path)[: len(ours)] in (ours, [*ours[:-1], _PARAMETER]))
    if rival := next(rivals, None):
        log.info("The built-in routes under %s give way to the program's %s.", prefix, rival.path)
        return False
    register_where_free(app, handlers)
    return True


def _would_displace(handler: HTTPRouteHandler, path: str, route: BaseRoute) -> bool:
    ours, theirs = _shape(path), _shape(route.path)
    if theirs == ours:
        return isinstance(route, ASGIRoute) or bool(route.methods & handler.http_methods)
    # Litestar prefers a word to a parameter before it looks at the method.
    return theirs == [*ours[:-1], _PARAMETER]


def _shape(path: str) -> list[str]:
    """Routing tells parameters apart by neither name nor type."""
    return [_PARAMETER if part.startswith("{") else part for part in path.split("/")]
