"""A `ResponsesAgent` behind both APIs."""

from collections.abc import Generator, Sequence
from itertools import takewhile
from typing import Any

import mlflow
from mlflow.pyfunc.model import ResponsesAgent
from mlflow.types.responses import ResponsesAgentRequest, ResponsesAgentResponse, ResponsesAgentStreamEvent
from pydantic import ValidationError

from agentkit.chat.adapting import bad_answer, sharing_commits
from agentkit.chat.approvals import Approval, checked_approver, first_problem
from agentkit.chat.convention import ChatInput, invalid_input
from agentkit.chat.items import OUTPUT, Item, by_call_id, items_of_input, latest_exchange
from agentkit.chat.repeats import WHOLE_HISTORIES
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Approver, Conversation, stale_interrupt, stale_retry
from agentkit.mlflow.answer import Answer
from agentkit.server import DurableAgentServer
from agentkit.telemetry.tracing import configure_tracing, start_trace

# The request's other fields say who is calling, what was said and which tools there are. No hint may set those.
_HINTS = (
    "temperature",
    "top_p",
    "max_output_tokens",
    "reasoning",
    "text",
    "truncation",
    "tool_choice",
    "parallel_tool_calls",
)


def host(
    agent: ResponsesAgent, *, trusted: bool = True, approver: Approver = None, **options: Any
) -> DurableAgentServer:
    """A server for `agent`, with the Responses API on. `options` are those of `DurableAgentServer`.

    `trusted` is as for `ChatInput.read`. With `approver="operator"`, nobody else can answer an approval request.
    """
    checked_approver(approver)
    if not isinstance(agent, ResponsesAgent):
        raise TypeError(f"host takes an instance of a ResponsesAgent, not {agent!r:.80}")
    if not (configure_tracing() or mlflow.is_tracking_uri_set()):  # type: ignore[no-untyped-call]
        mlflow.tracing.disable()  # or every conversation would be written to a file in the working directory
    app = DurableAgentServer(**{"responses": True, **options})
    app.state[WHOLE_HISTORIES] = trusted

    async def run(input: Any, context: InvocationContext) -> dict[str, Any]:
        with start_trace(context):
            async with sharing_commits(context):
                return await _run_turn(agent, ChatInput.read(input, trusted=trusted), context, approver)

    # An application is known by its handler's name, which must differ from one hosted agent to the next.
    run.__module__, run.__qualname__ = type(agent).__module__, type(agent).__qualname__
    app.recover(app.invoke(run))
    return app


async def _run_turn(
    agent: ResponsesAgent, chat: ChatInput, context: InvocationContext, approver: Approver
) -> dict[str, Any]:
    conversation, history, claim, hints = None, [], context._attempt.claim, _hints_in(chat)
    if context.session_id:
        conversation = await Conversation.open(context, context.session_id, "items")
        history = conversation.earlier_items()
        if claim.has_history:
            conversation.replace([])
            conversation.save()
            history = await conversation.read_items()
    given, answer = _given_items(chat, conversation, approver), Answer(context, type(agent).__name__)
    # An agent expects the answers to its questions together, and they may come in several turns.
    waiting = _unanswered(latest_exchange([*history, *given])) if chat.answers else []
    has_answered = bool(conversation and conversation.has_answered)  # then even a recovery cannot start over
    await (answer.recall() if claim.failures or claim.origin or has_answered else answer.start_over())
    if has_answered and not waiting:
        _require_results(given, history, answer.items)
    if conversation:
        conversation.save()
    if chat.answers:
        await context._attempt.outbox.flush_changes()  # an answer must be used up before the agent acts on it
    # MLflow's own clients send the whole conversation each time, which must not be shown to the agent twice.
    if history and any(message["role"] == "assistant" for message in chat.messages):
        history, given = given[:-1], given[-1:]
    instructions = [{"role": "system", "content": chat.instructions}] if chat.instructions else []
    request = {
        **hints,
        "input": [*instructions, *history, *given, *answer.items],
        "custom_inputs": chat.custom_inputs or None,
        "context": {"conversation_id": context.session_id, "user_id": context.owner or chat.actor or None},
    }
    if not waiting:
        await answer.follow(_predict(agent, request))
    if conversation:
        conversation.append([*given, *answer.items])
        conversation.set_state(None)
    return await answer.finish(conversation, waiting or _unanswered(answer.items), approver)


def _hints_in(chat: ChatInput) -> dict[str, Any]:
    hints = {name: value for name, value in chat.model_settings.items() if name in _HINTS}
    try:
        ResponsesAgentRequest.model_validate({**hints, "input": []})
    except ValidationError as error:
        raise invalid_input(first_problem(error, "model_settings")) from None
    return hints


def _unanswered(items: Sequence[Item]) -> list[Item]:
    questions = {}
    for item in items:
        match item:
            case {"type": "mcp_approval_request", "id": id}:
                questions[id] = item
            case {"type": "mcp_approval_response", "approval_request_id": id}:
                questions.pop(id, None)
    return list(questions.values())


def _require_results(given: list[Item], history: list[Item], done: list[Item]) -> None:
    """The agent would run an approved call again, unless it is shown the call's result."""
    answers = takewhile(lambda item: item.get("type") == "mcp_approval_response", reversed([*history, *given]))
    if sum(each["approve"] for each in answers) > len(by_call_id(done, OUTPUT)):
        raise stale_retry("a call that it approved may have run, and has no result")


def _given_items(chat: ChatInput, conversation: Conversation | None, approver: Approver) -> list[Item]:
    if not chat.answers:
        if conversation:
            conversation.ask({})
        return items_of_input(chat.messages)
    approvals = [Approval.read(each.value) for each in chat.answers]
    if any(each.arguments is not None for each in approvals):
        raise bad_answer("arguments: MLflow's protocol cannot pass them to the agent, so reject the call with a reason")
    if conversation is None:
        raise stale_interrupt()
    names = conversation.answer_all({each.interrupt_id: approver for each in chat.answers})
    return [
        {"type": "mcp_approval_response", "approval_request_id": name, **approval.model_dump(exclude_none=True)}
        for name, approval in zip(names, approvals, strict=True)
    ]


def _predict(agent: ResponsesAgent, fields: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
    """Stream events, as plain values, whichever of the two methods the agent has."""
    request = ResponsesAgentRequest.model_validate(fields)
    if type(agent).predict_stream is not ResponsesAgent.predict_stream:
        for event in agent.predict_stream(request):
            yield ResponsesAgentStreamEvent.model_validate(event).model_dump(mode="json", exclude_none=True)
        return
    response = ResponsesAgentResponse.model_validate(agent.predict(request)).model_dump(mode="json", exclude_none=True)
    for item in response["output"]:
        yield {"type": "response.output_item.done", "item": item}
    ending = "response.failed" if "error" in response else "response.completed"
    yield {"type": ending, "response": response, "custom_outputs": response.get("custom_outputs")}
