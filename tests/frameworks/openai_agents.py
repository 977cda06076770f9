"""Agents of other shapes than the template's. A request's metadata chooses one."""

import asyncio
from pathlib import Path

from agents import (
    Agent,
    GuardrailFunctionOutput,
    Model,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunContextWrapper,
    RunHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolsToFinalOutputResult,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    set_default_openai_api,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.tracing import get_trace_provider
from openai import APIConnectionError, AsyncOpenAI

from agentkit.chat import ChatInput
from agentkit.openai import Session, chat_model, run_turn
from tests.frameworks import tools

SECRET = "a-secret-in-the-run-context"


@function_tool(needs_approval=True)
def reveal(context: RunContextWrapper) -> str:
    return f"the secret has {len(context.context['secret'])} letters"


@function_tool(failure_error_function=None)
def explode() -> str:
    raise RuntimeError("the tool broke")


@output_guardrail
def no_swearing(context, agent, output):
    return GuardrailFunctionOutput(None, tripwire_triggered="darn" in output)


@input_guardrail
async def slow_check(context, agent, input):
    await tools.wait_for_file("check")
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


@tool_output_guardrail
def no_rude_answer(data):
    is_rude = "darn" in data.output
    return ToolGuardrailFunctionOutput.reject_content("censored") if is_rude else ToolGuardrailFunctionOutput.allow()


@tool_input_guardrail
def down_at_first(data):
    checked = Path(f"{data.context.tool_call_id}.checked")  # a file, since either replica may get the retry
    if not checked.exists():
        checked.touch()
        raise RuntimeError("the fraud check is down")
    return ToolGuardrailFunctionOutput.allow()


@function_tool
async def consult(input: str) -> str:
    return (await Runner.run(Agent("adviser", model=MODEL), input)).final_output


@function_tool(name_override="Verdict")
def judge(refund: int) -> tools.Verdict:
    return tools.Verdict(refund=refund)


class Persistent(Model):
    """Begins again if the connection is lost."""

    async def get_response(self, *arguments, **options):
        return await MODEL.get_response(*arguments, **options)

    async def stream_response(self, *arguments, **options):
        try:
            async for event in MODEL.stream_response(*arguments, **options):
                yield event
        except APIConnectionError:
            async for event in MODEL.stream_response(*arguments, **options):
                yield event


class Delegating(Persistent):
    """Has the other model called in a task of its own, as a model with a timeout may."""

    async def stream_response(self, *arguments, **options):
        events = MODEL.stream_response(*arguments, **options)
        for event in await asyncio.create_task(_all_of(events)):
            yield event


async def _all_of(events):
    return [event async for event in events]


class NoteTools(RunHooks):
    async def on_tool_start(self, context, agent, tool):
        await tools.work(f"hook-{tool.name}")


def make(name, **options):
    own = [function_tool(tools.work), function_tool(tools.pay, needs_approval=True), reveal, explode]
    own += [function_tool(tools.ask, tool_output_guardrails=[no_rude_answer]), function_tool(tools.wait_for_file)]
    return Agent(name, **{"model": MODEL, "instructions": f"You are {name}.", "tools": own, **options})


set_default_openai_api("chat_completions")  # for a model that is given by its name
MODEL = chat_model()
CLERK = make("clerk")
POLITE = make("polite", output_guardrails=[no_swearing])
AGENTS = {
    "clerk": CLERK,
    "desk": make("desk", tools=[], handoffs=[handoff(CLERK)]),
    "manager": make("manager", tools=[CLERK.as_tool("delegate", "Asks the clerk."), consult]),
    "own model": make("own model", model=OpenAIChatCompletionsModel("scripted", AsyncOpenAI())),
    "named": make("named", model="scripted", model_settings=ModelSettings(include_usage=True)),
    "typed": make("typed", output_type=tools.Verdict),
    "persistent": make("persistent", model=Persistent()),
    "delegating": make("delegating", model=Delegating()),
    "structured": make(
        "structured",
        tools=[judge],
        output_type=tools.Verdict,
        tool_use_behavior=lambda _, results: ToolsToFinalOutputResult(True, results[0].output),
    ),
    "checked": make("checked", input_guardrails=[slow_check]),
    "wary": make("wary", tools=[function_tool(tools.pay, needs_approval=True, tool_input_guardrails=[down_at_first])]),
    "polite": POLITE,
    "porter": make("porter", tools=[], handoffs=[POLITE]),
    "terse": make("terse", output_guardrails=[no_swearing], tool_use_behavior="stop_on_first_tool"),
}


def beside(template):
    """The template's `run`, unless the request names an agent."""

    def choose(input, context):
        tools.CONTEXT.set(context)
        return (run if "agent" in context.metadata else template)(input, context)

    return choose


async def run(input, context):
    chat = ChatInput.read(input)
    wanted = chat.custom_inputs
    if wanted.get("exporters"):
        return [repr(each) for each in get_trace_provider()._multi_processor._processors]
    if wanted.get("bare"):
        return (await Runner.run(CLERK, chat.text, session=Session(context))).final_output
    result = await run_turn(
        AGENTS[context.metadata["agent"]],
        chat,
        context,
        run_context={"secret": SECRET},
        hooks=NoteTools() if wanted.get("hooks") else None,
        steering=wanted.get("steering", True),
        max_turns=wanted.get("max_turns", 10),
    )
    if (key := wanted.get("linger")) and not context.is_recovery:
        await tools.work(key)
    return result
