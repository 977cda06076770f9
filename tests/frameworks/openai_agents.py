"""Agents of other shapes than the template's. A request's metadata chooses one."""

from agents import (
    Agent,
    GuardrailFunctionOutput,
    RunContextWrapper,
    RunHooks,
    Runner,
    function_tool,
    handoff,
    output_guardrail,
)
from agents.tracing import get_trace_provider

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


class NoteTools(RunHooks):
    async def on_tool_start(self, context, agent, tool):
        await tools.work(f"hook-{tool.name}")


def make(name, **options):
    own = [function_tool(tools.work), function_tool(tools.pay, needs_approval=True), reveal, explode]
    return Agent(name, **{"model": MODEL, "instructions": f"You are {name}.", "tools": own, **options})


MODEL = chat_model()
CLERK = make("clerk")
AGENTS = {
    "clerk": CLERK,
    "desk": make("desk", tools=[], handoffs=[handoff(CLERK)]),
    "manager": make("manager", tools=[CLERK.as_tool("delegate", "Asks the clerk.")]),
    "polite": make("polite", output_guardrails=[no_swearing]),
    "terse": make("terse", output_guardrails=[no_swearing], tool_use_behavior="stop_on_first_tool"),
}


def beside(template):
    """The template's `run`, unless the request names an agent."""
    return lambda input, context: (run if "agent" in context.metadata else template)(input, context)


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
        max_turns=wanted.get("max_turns", 10),
    )
    if (key := wanted.get("linger")) and not context.is_recovery:
        await tools.work(key)
    return result
