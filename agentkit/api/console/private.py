"""The page's own routes, for what the HTTP API does not tell. They are no promise, and may change in any release."""

from typing import Any, cast

from litestar import get
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp

from agentkit.api.access import is_operator, owner_of
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply
from agentkit.settings import Settings


def private_get(path: str) -> HTTPRouteHandler:
    """Decorates a route under /console/api. Its callers are authenticated as those of the HTTP API are."""
    return get(f"/console/api{path}", include_in_schema=False)


def settings_of(request: AnyRequest) -> Settings:
    return cast("Settings", cast(Any, request.app).settings)


@private_get("/me")
async def me(request: AnyRequest) -> ASGIApp:
    settings = settings_of(request)
    return JsonReply(
        {
            "operator": is_operator(request.scope),
            "anonymous": not owner_of(request.scope),
            "dev": settings.dev,
            "conversations": settings.has_conversation_routes,
            "schedules": settings.has_schedule_routes,
            "webhooks": bool(settings.webhook_urls),
        }
    )
