"""Compares what LangGraph turns showed, returned and recorded with what their model saw and their tools did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from agentkit.chat.convention import Message

from .records import RAN, Note, Records, Stored, Violation, mark_of


@dataclass(frozen=True)
class Turn:
    stored: Stored
    notes: list[Note]

    @property
    def result(self) -> Any:
        return self.stored.output["turn"] if self.stored.output else None

    @property
    def shown(self) -> list[Message]:
        """As a client keeps them: a message replaces an earlier one of the same id."""
        return list({data["message"]["id"]: data["message"] for data in self.events("message")}.values())

    def events(self, type: str) -> list[Any]:
        return [event.data for event in self.stored.events if event.type == type]

    def noted(self, did: str) -> list[tuple[int, str, list[str]]]:
        """The attempt, the first word and the other words of each such note."""
        notes = [(note.attempt, str(note.value).split()) for note in self.notes if note.did == did]
        return [(attempt, words[0], words[1:]) for attempt, words in notes]


@dataclass(frozen=True)
class Chat:
    """A session's turns, in order. A turn without a session is a chat of its own, which has no transcript."""

    turns: list[Turn]
    transcript: list[Message] | None

    def said_in(self, turn: Turn) -> list[Message]:
        """What the user and the agent said in a completed turn. Only the transcript has the id of the user's part."""
        given = [each["content"] for each in turn.stored.input["chat"].get("messages", [])]
        return [*(each for each in self.transcript or [] if each["content"] in given), *turn.result["output"]]


def check_turns(records: Records) -> Iterator[Violation]:
    for name, chat in _chats_of(records).items():
        for kind, rule in CHAT_RULES.items():
            yield from (Violation(kind, name, detail) for detail in rule(chat))


def _chats_of(records: Records) -> dict[str, Chat]:
    notes: dict[str, list[Note]] = defaultdict(list)
    for note in records.notes:
        notes[note.invocation_id].append(note)
    stored = {each.id: each for each in records.stored}
    chats: dict[str, Chat] = {}
    for call in records.calls:  # a session has one client, which lists its calls in order
        if "chat" in call.input and call.id in stored:
            chat = chats.setdefault(call.session_id or call.id, Chat([], [] if call.session_id else None))
            chat.turns.append(Turn(stored[call.id], notes[call.id]))
    for item in records.chat_items:
        if item.session_id in chats and (transcript := chats[item.session_id].transcript) is not None:
            transcript.append(item.message)
    return chats


def _model_saw_completed_turns(chat: Chat) -> Iterator[str]:
    """Holds for every call of the model, even one whose answer was never stored."""
    earlier: list[str] = []
    for turn in chat.turns:
        for attempt, _, seen in turn.noted("model"):
            if _ordered(mark for mark in seen if mark in earlier) != _ordered(earlier):
                yield f"attempt {attempt} of {turn.stored.id} saw {seen}, but completed turns said {earlier}"
        if turn.result:
            earlier += _marks(chat.said_in(turn))


def _answers_follow_what_the_model_saw(chat: Chat) -> Iterator[str]:
    seen = {id: marks for turn in chat.turns for _, id, marks in turn.noted("model")}
    messages = chat.turns[0].shown if chat.transcript is None else chat.transcript
    unrecorded = 1 if chat.transcript is None else 0  # the user's message
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            saw, before = seen.get(message["id"]), _marks(messages[:index])
            if saw is None or _ordered(saw[unrecorded:]) != _ordered(before):
                yield f"the model saw {saw} for {message['id']}, which follows {before}"


def _shown_tools_never_ran_again(chat: Chat) -> Iterator[str]:
    """An attempt that was superseded may still run a tool late, so runs are ordered by turn and attempt."""
    runs = {
        f"{RAN}{call} {nonce}": (call, (index, attempt))
        for index, turn in enumerate(chat.turns)
        for attempt, call, [nonce] in turn.noted("tool")
    }
    for result in {data["message"]["content"] for turn in chat.turns for data in turn.events("message")}:
        if result in runs:
            call, when = runs[result]
            if any(other == call and then >= when for text, (other, then) in runs.items() if text != result):
                yield f"{call} ran again after the run whose result was shown"
        elif result.startswith(RAN):
            yield f"{result!r} was shown, but no tool returned it"


def _payments_were_approved(chat: Chat) -> Iterator[str]:
    """An approval holds for the turn that gives it, and for the call that was asked about."""
    asked: dict[str, list[str]] = {}
    for turn in chat.turns:
        resume = turn.stored.input["chat"].get("resume")
        approved = asked.get(resume["interrupt_id"], []) if resume and resume["value"] else []
        for attempt, call, _ in turn.noted("tool"):
            if call.startswith("pay") and call not in approved:
                yield f"attempt {attempt} of {turn.stored.id} ran {call} without an approval"
        for data in turn.events("interrupt"):
            asked[data["id"]] = [each["id"] for each in data["value"]["tool_calls"]]


def _results_are_what_was_shown(chat: Chat) -> Iterator[str]:
    for turn in (each for each in chat.turns if each.result):
        id, output = turn.stored.id, turn.result["output"]
        if output != turn.shown:
            yield f"{id} returned the messages {_marks(output)}, but showed {_marks(turn.shown)}"
        asked = {data["id"]: data["value"] for data in turn.events("interrupt")}
        if asked != {each["id"]: each["value"] for each in turn.result.get("interrupts", [])}:
            yield f"{id} showed the interrupts {list(asked)}, but returned {turn.result.get('interrupts')}"
        answers = [each for each in output if each["role"] == "assistant" and "tool_calls" not in each]
        if not asked and (not answers or answers != output[-1:]):
            yield f"{id} does not end with its one answer: {_marks(output)}"


def _deltas_spell_their_message(chat: Chat) -> Iterator[str]:
    """A crash may cut a message's deltas short, and leave it to the next attempt to show."""
    for turn in chat.turns:
        texts: dict[str, str] = defaultdict(str)
        for data in turn.events("delta"):
            texts[data["message_id"]] += data["content"]
        for message in (each for each in turn.shown if each["role"] == "assistant"):
            text, whole = texts[message["id"]], message["content"]
            if not whole.startswith(text) or (turn.stored.attempt == 1 and text != whole):
                yield f"the deltas of {whole!r} in {turn.stored.id} spell {text!r}"


def _transcript_has_every_turn(chat: Chat) -> Iterator[str]:
    if chat.transcript is None:
        return
    for turn in chat.turns:
        for given in turn.stored.input["chat"].get("messages", []):
            copies = sum(each["content"] == given["content"] for each in chat.transcript)
            if copies > 1 or (copies == 0 and (turn.result or turn.shown)):
                yield f"the input of {turn.stored.id} is recorded {copies} times"
    shown = [message for turn in chat.turns for message in turn.shown]
    ids = {message["id"] for message in shown}
    if (recorded := [each for each in chat.transcript if each["id"] in ids]) != shown:
        yield f"its turns showed {_marks(shown)}, of which it records {_marks(recorded)}"


def _each_call_has_one_result(chat: Chat) -> Iterator[str]:
    """Calls at the very end may still be open."""
    due: Counter[str] = Counter()
    for message in chat.turns[0].shown if chat.transcript is None else chat.transcript:
        if message["role"] == "tool":
            due[message["tool_call_id"]] -= 1
            if due[message["tool_call_id"]] < 0:
                yield f"{message['tool_call_id']} has a result too many"
        else:
            yield from (f"{call} has no result" for call in +due)
            due = Counter(call["id"] for call in message.get("tool_calls", []))


def _marks(messages: Iterable[Message]) -> list[str]:
    return [mark_of(each["role"], each["id"], each["content"]) for each in messages]


def _ordered(marks: Iterable[str]) -> list[str]:
    """Sorts the results of calls made side by side: a transcript has them as they came, and a graph as called."""
    runs = groupby(marks, key=lambda mark: mark.startswith("tool"))
    return [mark for are_results, run in runs for mark in (sorted(run) if are_results else run)]


CHAT_RULES = {
    "history": _model_saw_completed_turns,
    "model input": _answers_follow_what_the_model_saw,
    "tool run": _shown_tools_never_ran_again,
    "approval": _payments_were_approved,
    "turn result": _results_are_what_was_shown,
    "delta": _deltas_spell_their_message,
    "chat transcript": _transcript_has_every_turn,
    "tool result": _each_call_has_one_result,
}
