"""The peer: the same API on DBOS Transact, tuned for latency (10 ms polling, 1 ms notification delay)."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator
from typing import Any

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID
from litestar import Litestar, Response, get, post
from litestar.response import Stream

from .work import step_result, work

POLL = 0.01

DBOS(
    config={
        "name": "peer",
        "system_database_url": os.environ["DATABASE_URL"],
        "log_level": "ERROR",
        "notification_coalesce_sec": 0.001,
    }
)


step = DBOS.step()(step_result)


@DBOS.workflow()
async def run(input: dict[str, Any]) -> dict[str, Any]:
    if "steps" in input:
        return {"sum": sum([(await step(n))["number"] for n in range(input["steps"])])}
    if "children" in input:
        starts = (DBOS.start_workflow_async(run, {"echo": n}) for n in range(input["children"]))
        results = (child.get_result(polling_interval_sec=POLL) for child in await asyncio.gather(*starts))
        return {"sum": sum(result["echo"] for result in await asyncio.gather(*results))}
    output = await work(input, lambda event: DBOS.write_stream_async("events", event))
    if input.get("events"):
        await DBOS.close_stream_async("events")
    return output


async def frames(id: str) -> AsyncIterator[str]:
    count = 0
    async for event in DBOS.read_stream_async(id, "events"):
        count += 1
        yield f"id: {count}\nevent: {event['type']}\ndata: {json.dumps(event)}\n\n"


@post("/api/invocations")
async def submit(data: dict[str, Any]) -> Response[Any]:
    with SetWorkflowID(data["id"]):
        if session := data.get("session_id"):
            with SetEnqueueOptions(queue_partition_key=session):
                handle = await DBOS.enqueue_workflow_async("sessions", run, data["input"])
        else:
            handle = await DBOS.start_workflow_async(run, data["input"])
    if data.get("background"):
        return Response({"id": data["id"], "status": "queued"}, status_code=202)
    if data.get("stream"):
        return Stream(frames(data["id"]), status_code=200, media_type="text/event-stream")
    output = await handle.get_result(polling_interval_sec=POLL)
    return Response({"id": data["id"], "status": "completed", "output": output}, status_code=200)


@get("/api/invocations/{id:str}/events")
async def events(id: str) -> Stream:
    return Stream(frames(id), media_type="text/event-stream")


@get("/healthz")
async def health() -> str:
    return "ok"


async def launch() -> None:
    DBOS.launch()
    await DBOS.register_queue_async("sessions", partition_concurrency=1, polling_interval_sec=POLL)


app = Litestar([submit, events, health], on_startup=[launch])
