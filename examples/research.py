"""A research agent. It plans, has five sub-agents look things up, asks a person, and writes a report.

It survives crashes, deploys and rate limits, and holds no slot while it waits. To try it in this folder, with no key:

    agentkit dev research:app
    curl -N localhost:8000/api/invocations -H 'Content-Type: application/json' \\
      -d '{"id": "00000000-0000-4000-8000-000000000001", "input": {"topic": "owls"}, "stream": true}'

When the question comes, answer it from another terminal, any time in the next two days:

    curl localhost:8000/api/invocations/00000000-0000-4000-8000-000000000001/signals \\
      -H 'Content-Type: application/json' -d '{"name": "approval", "value": true}'

The guide to agents of this kind is docs/long-running.md.
"""

import asyncio
from datetime import timedelta
from itertools import count
from typing import Any

from agentkit import AgentError, DurableAgentServer, InvocationContext, Retry


class RateLimited(Exception):
    """The search service has answered 429."""


app = DurableAgentServer(retry=Retry(attempts=5, on=RateLimited))


@app.recover
@app.invoke
async def handle(input: Any, context: InvocationContext) -> Any:
    match input:
        case {"topic": str(topic)}:
            return await research(topic, context)
        case {"question": str(question)}:
            return await look_up(question, context)
    raise AgentError("INVALID_INPUT", 'Send a topic, as in {"topic": "owls"}.', 422)


async def research(topic: str, context: InvocationContext) -> dict[str, str]:
    """After a crash or a wait this runs from its first line again, and what has happened is not repeated."""
    questions = await context.step("plan", plan, topic)

    readers = [await context.spawn(f"reader {n}", {"question": question}) for n, question in enumerate(questions)]
    findings = await asyncio.gather(*(reader.result() for reader in readers))

    await context.emit({"type": "question", "text": f"May I write the report on {topic}?", "findings": findings})
    try:
        approved = await context.wait_for("approval", timeout=timedelta(days=2))
    except TimeoutError:
        raise AgentError("NO_ANSWER", "Nobody answered within two days.", 408) from None
    if approved is not True:
        raise AgentError("DECLINED", "The report was not approved.", 403)

    return {"report": await context.step("write", write, topic, findings)}


async def look_up(question: str, context: InvocationContext) -> Any:
    """A sub-agent is an invocation of its own, so a rate limit sends only this one back to try again."""
    return await context.step("search", search, question)


# The rest stands in for a model and a search service.

_searches = count(1)


async def plan(topic: str) -> list[str]:
    return [f"What is the {angle} of {topic}?" for angle in ("history", "science", "cost", "risk", "future")]


async def search(question: str) -> str:
    if next(_searches) % 4 == 0:
        raise RateLimited("Too many requests")
    return f"{question} Three sources agree."


async def write(topic: str, findings: list[str]) -> str:
    return "\n".join([f"# A report on {topic}", *(f"- {finding}" for finding in findings)])
