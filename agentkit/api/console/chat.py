"""The private route behind the Chat page."""

from litestar.exceptions import NotFoundException
from litestar.types import ASGIApp
from pydantic import BaseModel, ConfigDict, Field

from agentkit.api.binding import invocations_of, process_of
from agentkit.api.console.private import private_get, settings_of
from agentkit.api.parsing import AnyRequest, read_query
from agentkit.api.replies import JsonReply
from agentkit.service.options import SessionId
from agentkit.store.sessions import LAST_POSITION


class _TranscriptQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    session_id: SessionId
    before: int = Field(LAST_POSITION, ge=0, le=LAST_POSITION)
    whole: bool = Field(False, description="Also the items that a stored turn may have added.")


@private_get("/transcript")
async def transcript(request: AnyRequest) -> ASGIApp:
    """It shows what the session routes do, so it is off when they are."""
    if not settings_of(request).has_conversation_routes:
        raise NotFoundException
    query, inspection = read_query(request, _TranscriptQuery), process_of(request).inspection(invocations_of(request))
    return JsonReply(await inspection.transcript(query.session_id, query.before, query.whole))
