"""The card that tells a client what an agent does, where it is, and how to sign in."""

from urllib.parse import quote

from a2a import types
from a2a.utils.constants import TransportProtocol
from litestar.utils import join_paths

from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import root_of
from agentkit.protocols.a2a.inputs import INPUT_MODES, OUTPUT_MODE
from agentkit.protocols.a2a.rpc import VERSION
from agentkit.protocols.describing import description_of
from agentkit.settings import Settings

PATH = "/api/a2a"


def card_of(request: AnyRequest, settings: Settings, agent: str | None) -> types.AgentCard:
    name, description = agent or settings.name, description_of(request.app, agent)
    url = _origin(request, settings) + quote(root_of(request.scope) + join_paths([request.app.path, PATH, agent or ""]))
    card = types.AgentCard(
        name=name,
        description=description,
        version=settings.version or "unversioned",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding=TransportProtocol.JSONRPC.value, protocol_version=VERSION)
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False, extended_agent_card=False),
        default_input_modes=INPUT_MODES,
        default_output_modes=[OUTPUT_MODE, "application/json"],
        skills=[types.AgentSkill(id=name, name=name, description=description, tags=["chat"])],
    )
    # What `authenticate=` or a proxy wants is not known here, but this request has got past them.
    has_bearer = request.headers.get("authorization", "").lower().startswith("bearer ")
    if settings.api_token or settings.on_databricks_apps or has_bearer:
        card.security_schemes["token"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes.get_or_create("token")
    return card


def _origin(request: AnyRequest, settings: Settings) -> str:
    """As the client sees it. Forged headers mislead only their sender, since no shared cache may keep a card."""
    scheme, host = (request.headers.get(f"x-forwarded-{name}", "").split(",")[0].strip() for name in ("proto", "host"))
    is_secure = scheme.lower() == "https" or request.scope["scheme"] == "https" or settings.on_databricks_apps
    return f"{'https' if is_secure else 'http'}://{host or request.headers.get('host') or request.url.netloc}"
