"""Compares what flows were told by their waits with what clients sent, and with what is stored."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import pairwise
from typing import Any

from tests.support.calls import FINAL

from .records import RETRY_DELAY, Call, Note, Records, SentSignal, Stored, Violation

CLOCK_ERROR = 0.001
"""Seconds. Handlers and Postgres read the same clock, but round it differently."""


@dataclass
class Flow:
    stored: Stored
    call: Call | None  # a child has none
    notes: list[Note]
    original: "Flow | None" = None  # that it is a retry of
    children: "list[Flow]" = field(default_factory=list)
    steered: "list[Flow]" = field(default_factory=list)  # into it, by their outputs

    def stages(self, *kinds: str) -> dict[int, list[Any]]:
        """The arguments of the stages of these kinds, by their numbers."""
        return {number: stage[1:] for number, stage in enumerate(self.stored.input["flow"]) if stage[0] in kinds}

    def noted(self, did: str, stage: int) -> list[Any]:
        """By any of its attempts."""
        facts = [json.loads(str(note.value)) for note in self.notes if note.did == did]
        return [fact for number, fact in facts if number == stage]

    def answers(self, *kinds: str) -> dict[int, Any]:
        """One for each stage that got so far."""
        return {number: answer for number in self.stages(*kinds) for answer in self.noted("answer", number)[:1]}

    @property
    def sent(self) -> list[SentSignal]:
        return self.original.sent if self.original else self.call.signals if self.call else []


def check_flows(records: Records) -> Iterator[Violation]:
    for flow in _flows_of(records):
        for kind, rule in FLOW_RULES.items():
            yield from (Violation(kind, flow.stored.id, detail) for detail in rule(flow))


def calls_of_children(records: Records) -> dict[str, Call]:
    """What each parent asked for, so that the rules for every invocation cover children too."""
    stored = {each.id: each for each in records.stored}
    calls = {}
    for child in records.stored:
        if parent := stored.get(child.parent_id or ""):
            outlived = bool(parent.finished_at and child.finished_at and parent.finished_at <= child.finished_at)
            cancelled = outlived and not child.input["detached"]
            calls[child.id] = Call(
                child.id, child.input, cancel_sent=cancelled, owner=parent.owner, agent=child.input.get("agent")
            )
    return calls


def _flows_of(records: Records) -> list[Flow]:
    calls = {call.id: call for call in records.calls}
    notes: dict[str, list[Note]] = defaultdict(list)
    for note in records.notes:
        notes[note.invocation_id].append(note)
    flows = {each.id: Flow(each, calls.get(each.id), notes[each.id]) for each in records.stored if "flow" in each.input}
    for flow in flows.values():
        if parent := flows.get(flow.stored.parent_id or ""):
            parent.children.append(flow)
        if taker := flows.get(flow.stored.steered_into or ""):
            taker.steered.append(flow)
        flow.original = flows.get(flow.call.retry_of or "") if flow.call else None
    return list(flows.values())


def _was_woken(flow: Flow) -> Iterator[str]:
    if flow.stored.status not in FINAL and flow.stored.waiting_for:
        yield f"it still waits for {flow.stored.waiting_for}"


def _slept_long_enough(flow: Flow) -> Iterator[str]:
    for number, (*_, seconds) in flow.stages("sleep", "race").items():
        began = flow.noted("asleep", number) + (flow.original.noted("asleep", number) if flow.original else [])
        for end in flow.noted("awake", number):
            if end - min(began) < seconds - CLOCK_ERROR:
                yield f"stage {number} slept {end - min(began):.3f} s of {seconds:.3f}"


def _replays_got_the_same_answers(flow: Flow) -> Iterator[str]:
    for number in flow.stages("signal", "race", "join", "leave", "steer"):
        answers = flow.noted("answer", number)
        # A retry spawns the children that failed anew.
        if flow.original and not any(isinstance(each, str) for each in flow.original.answers("join").get(number, [])):
            answers += flow.original.noted("answer", number)
        if other := [answer for answer in answers if answer != answers[0]]:
            yield f"stage {number} got {answers[0]!r:.150} in one attempt, and {other[0]!r:.150} in another"
    for number, answer in flow.answers("race").items():
        if answer["signal won"] == answer["sleep won"]:
            yield f"the race of stage {number} did not have one winner"


def _wakes_repeated_no_event(flow: Flow) -> Iterator[str]:
    """After a crash, a drain or a failure, events may come again."""
    stages = [event.data["n"] for event in flow.stored.events if event.type == "stage"]
    was_only_woken = {attempt.outcome for attempt in flow.stored.attempts} == {"suspended", "completed"}
    if was_only_woken and stages != list(range(len(flow.stored.input["flow"]))):
        yield f"it was only suspended, and announced the stages {stages}"


def _signals_were_used_once(flow: Flow) -> Iterator[str]:
    taken = [answer["value"] for answer in flow.answers("signal", "race").values()]
    for where, values in (("taken", taken), ("stored", flow.stored.signals)):
        for value, count in Counter(values).items():
            if count > sum(sent.value == value for sent in flow.sent):
                yield f"the signal {value:.12} was {where} more often than it was sent"


def _no_signal_was_lost(flow: Flow) -> Iterator[str]:
    """One from SQL is dropped if the invocation ends before its delivery."""
    taken = {answer["value"] for answer in flow.answers("signal", "race").values()}
    for index, sent in enumerate(flow.sent):
        if sent.acknowledged and not sent.in_sql and sent.value not in flow.stored.signals:
            yield f"the signal {sent.value:.12} was acknowledged, but is not stored"
        overtaken = any(later.name == sent.name and later.value in taken for later in flow.sent[index + 1 :])
        if sent.acknowledged and overtaken and sent.value not in taken:
            yield f"the signal {sent.value:.12} was passed over for a later one"


def _left_no_orphan(flow: Flow) -> Iterator[str]:
    for child in flow.children:
        if flow.stored.status in FINAL and child.stored.status not in FINAL and not child.stored.input["detached"]:
            yield f"it is {flow.stored.status}, but its child {child.stored.id} is {child.stored.status}"


def _spawned_each_child_once(flow: Flow) -> Iterator[str]:
    kept = [each for each in flow.original.children if each.stored.status == "completed"] if flow.original else []
    for name, count in Counter(child.stored.input["name"] for child in flow.children + kept).items():
        if count > 1:
            yield f"the child {name} is stored {count} times"


def _got_its_childrens_results(flow: Flow) -> Iterator[str]:
    children = (flow.original.children if flow.original else []) + flow.children
    ended = [child.stored for child in children]
    results = {each.input["name"]: each.output or (each.error or {}).get("code") for each in ended}
    for number, answer in flow.answers("join").items():
        (inputs,) = flow.stages("join")[number]
        if answer != (stored := [results.get(input["name"]) for input in inputs]):
            yield f"stage {number} got {answer!r:.150}, but {stored!r:.150} is stored"


def _steering_was_used_once(flow: Flow) -> Iterator[str]:
    taken = Counter(name for names in flow.answers("steer").values() for name in names)
    for name in taken - Counter(each.stored.id for each in flow.steered):
        yield f"it took {name} {taken[name]} times, which is more than was steered into it"
    if flow.stored.steered_into and (flow.notes or flow.stored.attempts):
        yield f"it was steered into {flow.stored.steered_into}, and ran as a turn too"


def _no_steering_was_lost(flow: Flow) -> Iterator[str]:
    """A taker that is stopped may not get to read what it has taken."""
    taken = {name for names in flow.answers("steer").values() for name in names}
    for message in flow.steered:
        if flow.stored.status == "completed" and message.stored.id not in taken:
            yield f"{message.stored.id} was steered into it, but its handler never got it"


def _was_retried_in_due_time(flow: Flow) -> Iterator[str]:
    flaked = {note.attempt for note in flow.notes if note.did == "flake"}
    for failed, following in pairwise(flow.stored.attempts):
        if failed.outcome != "failed" or not failed.finished_at:
            continue
        if failed.attempt not in flaked:
            yield f"attempt {failed.attempt} was retried, but did not fail in a way that is"
        if following.started_at - failed.finished_at < timedelta(seconds=RETRY_DELAY):
            yield f"attempt {failed.attempt} was retried after only {following.started_at - failed.finished_at}"


FLOW_RULES = {
    "lost wake-up": _was_woken,
    "short sleep": _slept_long_enough,
    "replay": _replays_got_the_same_answers,
    "repeated event": _wakes_repeated_no_event,
    "doubled signal": _signals_were_used_once,
    "lost signal": _no_signal_was_lost,
    "orphan": _left_no_orphan,
    "doubled child": _spawned_each_child_once,
    "child result": _got_its_childrens_results,
    "doubled steering": _steering_was_used_once,
    "lost steering": _no_steering_was_lost,
    "retry": _was_retried_in_due_time,
}
