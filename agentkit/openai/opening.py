"""Reads what earlier attempts and earlier turns have left for this one."""

from agents import Agent

from agentkit.chat.adapting import Relay
from agentkit.chat.approvals import require_latest_try
from agentkit.chat.interruption import last_words
from agentkit.chat.items import CALL, Item, by_call_id, items_of, items_of_transcript, with_unique_ids
from agentkit.chat.scratch import Scratch
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Conversation, stale_retry, turn_of
from agentkit.openai.journal import Journal, TurnState, Unanswered
from agentkit.openai.session import for_the_model


async def open_journal(context: InvocationContext, agent: Agent[object], given: list[Item]) -> Journal:
    reply = Relay(context)
    await reply.recall()
    if context.session_id is None:
        return await _open_scratch(context, reply, Scratch(context, (agent.name, given)), given)
    conversation = await Conversation.open(context, context.session_id, "items")
    stored = {name: conversation.state_of(name) for name in ("openai", "openai_2")}
    history = with_unique_ids(items_of_transcript(for_the_model(conversation.earlier_items())), by_call_id(given, CALL))
    journal = Journal(context, reply, conversation, history, stored)
    if any(journal.progress.answers.get(call) and not journal.output_of(call) for call in journal.progress.waited):
        require_latest_try(context, conversation.state_of("openai_input").get("invocation"))
    if given and not journal.has_begun:
        if context._attempt.claim.origin and given[-1] in await conversation.read_items(conversation.turn):
            raise stale_retry()
        await _carry_over(context, journal, Unanswered(**conversation.state_of("openai_input")), TurnState.read(stored))
    conversation.save()
    return journal


async def _carry_over(context: InvocationContext, journal: Journal, latest: Unanswered, before: TurnState) -> None:
    """If this turn has interrupted the latest, its input begins with what that one had not got into the history."""
    ours = journal.unanswered
    if latest.turn == ours.turn:
        ours.carried, ours.carried_from = latest.carried, latest.carried_from
    elif not (before.turn == latest.turn and before.finished):
        words = await last_words(context, latest.invocation, {message["id"] for message in before.messages})
        if words is not None:
            said = (item for message in words for item in items_of(message))
            ours.carried, ours.carried_from = [*latest.carried, *latest.items, *said], latest.turn


async def _open_scratch(context: InvocationContext, reply: Relay, scratch: Scratch, given: list[Item]) -> Journal:
    if stored := await scratch.read():
        return Journal(context, reply, scratch, stored["items"], stored)
    # All that an earlier attempt has left is what it told the client. The handler may emit messages of its own.
    told = [message for id, message in reply.shown.items() if id.startswith(context.invocation_id)]
    if not told:
        return Journal(context, reply, scratch, [], {})
    finished = told[-1]["role"] == "assistant" and "tool_calls" not in told[-1]
    items = [*given, *(item for message in told for item in items_of(message))]
    return Journal(context, reply, scratch, items, TurnState(turn_of(context), finished, messages=told).written())
