"""Reads stored invocations as responses, for one request."""

import json
from collections import Counter
from collections.abc import Sequence

import msgspec

from agentkit.api.binding import invocations_of
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply
from agentkit.api.sse import EventStream
from agentkit.api.watch import DisconnectWatch
from agentkit.chat.repeats import WHOLE_HISTORIES
from agentkit.errors import AgentError
from agentkit.protocols.responses import names
from agentkit.protocols.responses.errors import NOT_RETRIED, BadParameter, FinalError, is_vercels
from agentkit.protocols.responses.hosted import HostedCalls
from agentkit.protocols.responses.items import Item, approvals_in
from agentkit.protocols.responses.translation import ASKED_TAG, MLFLOW_TAG, Translation
from agentkit.protocols.responses.turns import is_reference
from agentkit.service.invocations import not_found
from agentkit.store.records import Invocation

_MOST_REFERENCED_RESPONSES = 500


class Reader:
    def __init__(self, request: AnyRequest) -> None:
        self._request = request
        self.invocations = invocations_of(request)
        self.takes_whole_histories = bool(request.app.state.get(WHOLE_HISTORIES))

    async def find(self, response_id: str) -> Invocation:
        if (id := names.invocation_id_in(response_id)) is None:
            raise not_found()
        return await self.invocations.find(id, ["input"])

    async def stream(self, invocation: Invocation, starting_after: int = -1) -> EventStream:
        translation = await self._translation(invocation, starting_after)
        if is_vercels(self._request):
            translation.failure_code = str(NOT_RETRIED)
        subscription = self.invocations.follow(invocation, after=0)
        return EventStream(self.invocations, subscription, translation.frames, opening=translation.frames([]))

    async def as_it_stands(self, invocation: Invocation) -> JsonReply:
        if invocation.finished_at:
            return reply((await self._to_the_end(invocation)).response)
        return reply(Translation(invocation).snapshot("in_progress" if invocation.attempt else "queued"))

    async def when_finished(self, invocation: Invocation) -> JsonReply:
        response = (await self._to_the_end(invocation)).response
        if error := response["error"]:
            failed = await self.invocations.read(invocation.key)
            raise FinalError(error["type"], error["message"], failed.http_status or 500)
        return reply(response)

    async def resolve(self, items: Sequence[Item], parameter: str = "input") -> list[Item]:
        """Puts the output items of finished responses in place of references to them."""
        wanted = Counter(str(item.get("id")) for item in items if is_reference(item))
        ids = dict.fromkeys(map(names.invocation_of_item, wanted))
        if len(ids) > _MOST_REFERENCED_RESPONSES:
            raise BadParameter(parameter, f"may refer to the items of at most {_MOST_REFERENCED_RESPONSES} responses.")
        known: dict[str, Item] = {}
        size, limit = 0, self.invocations.settings.max_payload_bytes
        for id in filter(None, ids):
            if (invocation := await self.invocations.look_up(id, ["input"])) and invocation.finished_at:
                found = {
                    item["id"]: item for item in (await self._to_the_end(invocation)).items if item["id"] in wanted
                }
                size += sum(wanted[name] * _size_of(item) for name, item in found.items())
                known |= found
            if size > limit:
                message = f"The items that {parameter} refers to pass max_payload_bytes ({limit})."
                raise AgentError("PAYLOAD_TOO_LARGE", message, 413)
        for index, item in enumerate(items):
            if is_reference(item) and str(item.get("id")) not in known:
                raise BadParameter(f"{parameter}[{index}]", "it refers to no item of a finished response.")
        return [known[item["id"]] if is_reference(item) else item for item in items]

    async def _translation(self, invocation: Invocation, starting_after: int = -1) -> Translation:
        if self.invocations.settings.responses_style == "mlflow" or MLFLOW_TAG in invocation.metadata:
            return Translation(invocation, starting_after)
        hosted, asked_by = HostedCalls(), names.invocation_id_in(invocation.metadata.get(ASKED_TAG, ""))
        if asked_by:
            asking = await self.invocations.look_up(asked_by, ["output"])
            if asking:
                hosted.recall(asking, approvals_in(json.loads(invocation.input or "null")))
        return Translation(invocation, starting_after, hosted)

    async def _to_the_end(self, invocation: Invocation) -> Translation:
        translation = await self._translation(invocation)
        subscription = self.invocations.follow(invocation, after=0)
        try:
            with DisconnectWatch(self._request.receive, subscription):
                while events := await subscription.read():
                    translation.hear(events)
                    if events[-1].is_final:
                        return translation
        finally:
            self.invocations.unsubscribe(subscription)
        raise self.invocations.why_cut_short()


def _size_of(item: Item) -> int:
    return len(json.dumps(item, ensure_ascii=False).encode(errors="replace"))


def reply(document: object) -> JsonReply:
    return JsonReply(msgspec.Raw(json.dumps(document)))  # msgspec itself refuses lone surrogates
