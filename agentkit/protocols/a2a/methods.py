"""What each of A2A's methods does."""

from collections.abc import Awaitable, Callable

from a2a import types
from a2a.utils import errors
from a2a.utils.task import HistoryLengthConfig, validate_history_length
from litestar.types import ASGIApp

from agentkit.api.watch import DisconnectWatch
from agentkit.protocols.a2a import changing, listing
from agentkit.protocols.a2a.inputs import Sent, no_push_notifications
from agentkit.protocols.a2a.progress import Progress, Turn
from agentkit.protocols.a2a.reading import Reader
from agentkit.protocols.a2a.rpc import Call
from agentkit.protocols.a2a.showing import task_of
from agentkit.protocols.a2a.streaming import TaskStream, WaitingTaskStream


async def send_message(call: Call, reader: Reader) -> ASGIApp:
    progress, configuration = await _send(call, reader)
    while progress.is_running and not configuration.return_immediately:
        turn = progress.turns[-1]
        subscription = reader.invocations.follow(turn.invocation, after=turn.cursor)
        with DisconnectWatch(call.request.receive, subscription):
            await reader.catch_up(turn, subscription, to_the_end=True)
        progress = await reader.find(progress.id)
    return call.reply(types.SendMessageResponse(task=task_of(progress, _history_length(configuration))))


async def send_streaming_message(call: Call, reader: Reader) -> ASGIApp:
    """The latest turn is told from its start, however quick it was, so that its answer always comes as updates."""
    progress, configuration = await _send(call, reader)
    turn = progress.turns[-1] = Turn(progress.last)
    is_new = len(progress.turns) == 1
    progress.state = types.TaskState.TASK_STATE_SUBMITTED if is_new else types.TaskState.TASK_STATE_WORKING
    progress.is_overtaken = False
    return TaskStream(call, reader, task_of(progress, _history_length(configuration)), turn)


async def subscribe_to_task(call: Call, reader: Reader) -> ASGIApp:
    progress = await reader.find(call.parse(types.SubscribeToTaskRequest()).id)
    if progress.is_waiting:
        return WaitingTaskStream(call, reader, progress)
    if not progress.is_running:
        raise errors.UnsupportedOperationError("The task has ended. GetTask has its answer.")
    return TaskStream(call, reader, task_of(progress), progress.turns[-1])


async def get_task(call: Call, reader: Reader) -> ASGIApp:
    request = call.parse(types.GetTaskRequest())
    validate_history_length(request)
    return call.reply(task_of(await reader.find(request.id), _history_length(request)))


async def cancel_task(call: Call, reader: Reader) -> ASGIApp:
    return call.reply(task_of(await changing.cancel(reader, call.parse(types.CancelTaskRequest()).id)))


async def list_tasks(call: Call, reader: Reader) -> ASGIApp:
    if not reader.invocations.settings.has_conversation_routes:
        raise errors.UnsupportedOperationError("This server lists tasks only with the setting conversations.")
    request = call.parse(types.ListTasksRequest())
    if not request.status and call.params.get("status") not in (None, 0, "TASK_STATE_UNSPECIFIED"):
        raise errors.InvalidParamsError("status must be a state, such as TASK_STATE_WORKING.")
    validate_history_length(request)
    return call.reply(await listing.list_tasks(reader, request))


async def refuse_push_notifications(call: Call, reader: Reader) -> ASGIApp:
    raise no_push_notifications()


async def refuse_extended_card(call: Call, reader: Reader) -> ASGIApp:
    raise errors.UnsupportedOperationError("There is no extended card. The agent's card says all.")


async def _send(call: Call, reader: Reader) -> tuple[Progress, types.SendMessageConfiguration]:
    sent, configuration = Sent(call.parse(types.SendMessageRequest()), call.params), types.SendMessageConfiguration()
    sent.check()
    configuration.CopyFrom(sent.request.configuration)
    validate_history_length(configuration)
    task_id = await changing.send(reader, sent)
    call.params = {}  # the parsed body may be large, and the wait long
    return await reader.find(task_id), configuration


def _history_length(request: HistoryLengthConfig) -> int | None:
    return request.history_length if request.HasField("history_length") else None


METHODS: dict[str, Callable[[Call, Reader], Awaitable[ASGIApp]]] = {
    "SendMessage": send_message,
    "SendStreamingMessage": send_streaming_message,
    "SubscribeToTask": subscribe_to_task,
    "GetTask": get_task,
    "CancelTask": cancel_task,
    "ListTasks": list_tasks,
    "CreateTaskPushNotificationConfig": refuse_push_notifications,
    "GetTaskPushNotificationConfig": refuse_push_notifications,
    "ListTaskPushNotificationConfigs": refuse_push_notifications,
    "DeleteTaskPushNotificationConfig": refuse_push_notifications,
    "GetExtendedAgentCard": refuse_extended_card,
}
