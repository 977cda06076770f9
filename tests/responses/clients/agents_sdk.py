"""The OpenAI Agents SDK, with our agent as its model."""

import asyncio

from agents import (
    Agent,
    HostedMCPTool,
    OpenAIConversationsSession,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
)
from openai import AsyncOpenAI

from tests.responses.clients import Reply

# The SDK raises on an approval request unless its agent has a hosted tool with the request's `server_label`.
APPROVALS = {"type": "mcp", "server_label": "agent", "require_approval": "always"}


def converse(url, steps, stream, memory):
    return asyncio.run(_converse(url, steps, stream, memory))


def ask_default_model(url, question):
    """An agent that names no model gets the SDK's choice, with settings for its reasoning and its verbosity."""

    async def ask():
        async with AsyncOpenAI(base_url=url, api_key="none") as client:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True)
            return (await Runner.run(Agent(name="caller"), question, run_config=config)).final_output

    return asyncio.run(ask())


async def _converse(url, steps, stream, memory):
    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        tools = [] if all(isinstance(step, str) for step in steps) else [HostedMCPTool(APPROVALS)]
        agent = Agent(name="caller", model=OpenAIResponsesModel("agent", client), tools=tools)
        replies, result, link = [], None, await _first_link(client, agent, memory)
        for step in steps:
            input, known = step, 0
            if not isinstance(step, str):
                input, known = _decided(result, step), len(result.new_items)  # a resumed run repeats its items
            elif result and memory == "history":
                input = [*result.to_input_list(), {"role": "user", "content": step}]
            elif result and memory == "previous":
                link = {"previous_response_id": result.last_response_id}
            result, streamed = await _run(agent, input, stream, **link)
            items = [item.to_input_item() for item in result.new_items[known:] if item.type == "tool_call_item"]
            items += [question.raw_item.to_dict() for question in result.interruptions]
            replies.append(Reply.of(result.final_output or "", streamed, items))
    return replies


async def _first_link(client, agent, memory):
    match memory:
        case "previous":
            return {"auto_previous_response_id": True}
        case "conversation":
            return {"conversation_id": (await client.conversations.create()).id}
        case "session":
            return {"session": OpenAIConversationsSession(openai_client=client)}
    return {}


def _decided(result, decisions):
    state = result.to_state()
    for question, approve in zip(result.interruptions, decisions, strict=True):
        (state.approve if approve else state.reject)(question)
    return state


async def _run(agent, input, stream, **link):
    options = {"run_config": RunConfig(tracing_disabled=True), **link}
    if not stream:
        return await Runner.run(agent, input, **options), None
    result = Runner.run_streamed(agent, input, **options)
    events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
    return result, "".join(event.delta for event in events if event.type == "response.output_text.delta")
