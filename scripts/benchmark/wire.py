"""A minimal HTTP/1.1 and SSE client, light enough to share two cores with the server it measures."""

from __future__ import annotations

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

API = "/api/invocations"


@dataclass
class Event:
    id: int
    name: str
    data: Any


def invocation(input: Any, **fields: Any) -> dict[str, Any]:
    return {"id": str(uuid.uuid4()), "input": input, **fields}


def fields_of(frame: bytes) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in frame.decode().split("\n"))


def parse(frames: list[bytes]) -> Iterator[Event]:
    for frame in frames:
        fields = fields_of(frame)
        if "data" in fields:
            yield Event(int(fields["id"]), fields.get("event", "message").strip(), json.loads(fields["data"]))


class Connection:
    """One keep-alive connection to a loopback port."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.headers: dict[str, str] = {}

    async def __aenter__(self) -> Connection:
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port, limit=1 << 26)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.writer.close()

    async def send(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> int:
        """Send a request (bytes as they are, anything else as JSON) and read the reply's head."""
        raw = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"host": f"127.0.0.1:{self.port}", "content-type": "application/json", "content-length": len(raw)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**fields, **(headers or {})}.items())
        self.writer.write(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + raw)
        first, *rest = (await self.reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
        self.headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in rest)}
        return int(first.split()[1])

    async def chunks(self) -> AsyncIterator[bytes]:
        if self.headers.get("transfer-encoding") != "chunked":
            yield await self.reader.readexactly(int(self.headers.get("content-length", 0)))
            return
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            yield (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readexactly(2)

    async def call(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> tuple[int, Any]:
        status = await self.send(method, path, body, headers)
        raw = b"".join([chunk async for chunk in self.chunks()])
        return status, json.loads(raw) if "json" in self.headers.get("content-type", "") else raw.decode()

    async def events(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> AsyncIterator[Event]:
        async for frames in self.frames(method, path, body, headers):
            for event in parse(frames):
                yield event

    async def frames(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> AsyncIterator[list[bytes]]:
        """The SSE frames that each chunk of the reply completes."""
        status = await self.send(method, path, body, headers)
        if status != 200:
            raise RuntimeError(f"{method} {path} answered {status}")
        pending = b""
        async for chunk in self.chunks():
            *frames, pending = (pending + chunk).replace(b"\r\n", b"\n").split(b"\n\n")
            yield frames
