"""Callers that use the official A2A client, and keep a task as its updates say."""

import json
from contextlib import asynccontextmanager

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.server.tasks.task_manager import append_artifact_to_task
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.calls import new_id, script


class Caller:
    def __init__(self, client):
        self.client = client

    def updates(self, *parts, to=None, id=None, context="", **configuration):
        """`to` is the task that it answers. A part is text, or in its JSON form."""
        listed = [{"text": part} if isinstance(part, str) else part for part in parts]
        message = {"messageId": id or new_id(), "role": "ROLE_USER", "parts": listed, "contextId": context}
        request = {"message": {**message, "taskId": to.id if to else ""}, "configuration": configuration}
        return self.client.send_message(ParseDict(request, types.SendMessageRequest()))

    async def send(self, *parts, **options):
        return await followed(self.updates(*parts, **options))

    def subscribe(self, task):
        return self.client.subscribe(types.SubscribeToTaskRequest(id=task.id))

    async def get(self, task, **fields):
        return await self.client.get_task(types.GetTaskRequest(id=task.id, **fields))

    async def cancel(self, task):
        return await self.client.cancel_task(types.CancelTaskRequest(id=task.id))

    async def list(self, **fields):
        return await self.client.list_tasks(types.ListTasksRequest(**fields))


@asynccontextmanager
async def calling(server, user="ann", path="", streaming=True, headers=None):
    headers = {"X-Forwarded-User": user, **(headers or {})}
    async with httpx.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30) as http:
        yield Caller(await create_client(server.url + path, ClientConfig(httpx_client=http, streaming=streaming)))


async def followed(updates, task=None, until=lambda task: False):
    """The task once the updates have ended, or once `until` holds."""
    async for update in updates:
        match update.WhichOneof("payload"):
            case "task":
                task = update.task
            case "status_update":
                task.status.CopyFrom(update.status_update.status)
            case "artifact_update":
                append_artifact_to_task(task, update.artifact_update)
        if until(task):
            break
    return task


def state(task):
    return types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def texts(task):
    return ["".join(part.text for part in artifact.parts) for artifact in task.artifacts if artifact.name == "answer"]


def questions(task):
    data = [MessageToDict(part.data) for part in task.status.message.parts if part.HasField("data")]
    return {each["interrupt_id"]: each["question"] for each in data}


def answer(id, value):
    return {"data": {"interrupt_id": id, "value": value}}


def doing(*actions, **rest):
    return json.dumps(script(*actions, **rest))


def delta(text, id="m"):
    return "emit", {"type": "delta", "content": text, "message_id": id}


def asking(**values):
    """A script that asks these questions, by their ids."""
    asks = [f"await reply.interrupt({id!r}, {value!r})" for id, value in values.items()]
    lines = ["from agentkit.chat import Reply", "reply = Reply(context)", *asks, "return reply.result()"]
    return doing(("python", "\n".join(lines)))
