"""Notices are invocations that report another's end. The database stores one with each result that needs it."""

import json
from collections.abc import Awaitable, Sequence
from typing import Any

import msgspec

from agentkit.agents.agent import Agent, Handler, check_handler
from agentkit.api.replies import describe
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.retry import Retry
from agentkit.store.agents import ON_FINISH
from agentkit.store.functions import Functions, Part
from agentkit.store.records import Invocation


async def read_subject(context: InvocationContext, include: Sequence[Part]) -> Invocation:
    """The invocation whose end this notice reports."""
    attempt = context._attempt

    def read(reads: Functions) -> Awaitable[Invocation | None]:
        return reads.read_invocation(attempt.claim.subject or 0, include)

    subject = await attempt.read(lambda reads: reads.read_within(attempt.hold, read))
    attempt.hold.release()  # or a slow receiver would keep the owner's large inputs waiting
    if subject is None:
        raise AgentError("NOT_FOUND", "The invocation that this was to report has been purged.", 404)
    return subject


def on_finish_agent(handler: Handler) -> Agent:
    from agentkit.client.replies import as_invocation  # a server without the hook loads no client

    check_handler("on_finish", handler, "invocation")
    agent = Agent(ON_FINISH, retry=Retry(attempts=20, max_delay=600), public=False)

    @agent.recover
    @agent.invoke
    async def report(_: Any, context: InvocationContext) -> None:
        document = msgspec.json.encode(describe(await read_subject(context, ["input", "output"])))
        await handler(as_invocation(json.loads(document)), context)

    return agent
