"""Finds every way in which the records break a guarantee. It reads nothing but the records."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tests.support.calls import FINAL

from .cap_rules import check_caps
from .crash_rules import check_crashes
from .flow_rules import calls_of_children, check_flows
from .memory_rules import check_memory
from .notice_rules import calls_of_notices, check_notices
from .records import Call, Note, Outcome, Records, Stored, Violation
from .tick_rules import calls_of_ticks, check_ticks
from .turn_rules import check_turns

FINAL_EVENTS = {f"run.{status}" for status in FINAL}


@dataclass(frozen=True)
class Case:
    """All that is known of one stored invocation."""

    call: Call
    stored: Stored
    notes: list[Note]
    interruptible: bool


def check(records: Records) -> list[Violation]:
    implied = calls_of_children(records) | calls_of_ticks(records) | calls_of_notices(records)
    calls = implied | {call.id: call for call in records.calls}
    interrupted = {call.session_id for call in records.calls if call.on_busy == "interrupt"}
    notes: dict[str, list[Note]] = defaultdict(list)
    for note in records.notes:
        notes[note.invocation_id].append(note)
    cases = [
        Case(calls[stored.id], stored, notes[stored.id], stored.session_id in interrupted)
        for stored in records.stored
        if stored.id in calls
    ]
    sessions: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.stored.session_id is not None:
            sessions[case.stored.session_id].append(case)

    violations = list(_check_ids(records, implied))
    for kind, rule in INVOCATION_RULES.items():
        covered = [case for case in cases if _applies(kind, case.stored)]
        violations += [Violation(kind, case.stored.id, detail) for case in covered for detail in rule(case)]
    for kind, session_rule in SESSION_RULES.items():
        violations += [Violation(kind, id, detail) for id, turns in sessions.items() for detail in session_rule(turns)]
    for others in (check_crashes, check_memory, check_turns, check_flows, check_caps, check_ticks, check_notices):
        violations += others(records)
    return violations


def _applies(kind: str, stored: Stored) -> bool:
    if stored.is_notice:
        return kind in RULES_FOR_NOTICES
    return kind in RULES_FOR_STEERED or not stored.steered_into


def _check_ids(records: Records, implied: dict[str, Call]) -> Iterator[Violation]:
    copies = Counter(stored.id for stored in records.stored)
    ran = {note.invocation_id for note in records.notes}
    for call in records.calls:
        count = copies.pop(call.id, 0)
        if count == 0 and (call.acknowledged_at or call.id in ran):
            yield Violation("lost", call.id, "it was acknowledged or ran, but is not stored")
        if count > 1:
            yield Violation("phantom", call.id, f"it is stored {count} times")
        # After an earlier try that got no answer, a refusal says nothing about that try.
        if count and call.refused and call.sends == 1:
            yield Violation("phantom", call.id, "it was refused, but is stored")
        for surprise in call.surprises:
            yield Violation("reply", call.id, surprise)
    for id in copies.keys() - implied.keys():
        yield Violation("phantom", id, "it is stored, but nobody sent it")


def _is_what_was_sent(case: Case) -> Iterator[str]:
    if (case.stored.input, case.stored.session_id) != (case.call.input, case.call.session_id):
        yield "the stored input or session is not the one sent"
    if (case.stored.owner, case.stored.agent) != (case.call.owner, case.call.agent):
        yield f"it is stored for the owner {case.stored.owner!r} and the agent {case.stored.agent!r}"


def _waited_for_its_time(case: Case) -> Iterator[str]:
    start, run_at = case.stored.started_at, case.call.run_at
    if start and run_at and start < run_at:
        yield f"it started {run_at - start} before its run_at"


def _ended_once(case: Case) -> Iterator[str]:
    stored = case.stored
    outcomes = [attempt.outcome for attempt in stored.attempts]
    resumed = ["suspended", "failed"] if "flow" in stored.input else ["failed"] if stored.is_notice else []
    # One that is stopped while it waits for an attempt has no attempt that ended it.
    if outcomes[-1:] == [stored.status]:
        outcomes.pop()
    elif stored.status == "completed":
        yield "it completed, but its last attempt did not"
    if stored.status not in FINAL:
        yield f"it is still {stored.status}"
    elif set(outcomes) - {"crashed", "drained", *resumed}:
        yield f"it is {stored.status}, and its attempts are {[attempt.outcome for attempt in stored.attempts]}"


def _ended_as_clients_saw(case: Case) -> Iterator[str]:
    for outcome in case.call.outcomes:
        if outcome != case.stored.outcome:
            yield f"a client saw {outcome}, but {case.stored.outcome} is stored"


def _ended_for_a_reason(case: Case) -> Iterator[str]:
    call, stored = case.call, case.stored
    fails = call.input["fails"] and not call.retry_of
    possible = {
        "completed": not fails,
        "PLANNED": fails,
        "TIMEOUT": call.timeout is not None,
        "cancelled": call.cancel_sent or case.interruptible,
        "TOO_MANY_CRASHES": True,  # crash_rules.py counts its crashes
    }
    if stored.status in FINAL and not possible.get(stored.error["code"] if stored.error else stored.status):
        yield f"nothing asked for {stored.outcome}"


def _attempts_ran_once_each(case: Case) -> Iterator[str]:
    numbers = [attempt.attempt for attempt in case.stored.attempts]
    opened = [event.data["attempt"] for event in case.stored.events if event.type == "run.started"]
    if not numbers == opened == list(range(1, case.stored.attempt + 1)):
        yield f"it is at attempt {case.stored.attempt}, with attempts {numbers} and run.started for {opened}"
    for attempt, starts in Counter(note.attempt for note in case.notes if note.did == "start").items():
        if starts != numbers.count(attempt):
            yield f"attempt {attempt} is stored {numbers.count(attempt)} times, and its handler started {starts} times"


def _seen_events_are_stored(case: Case) -> Iterator[str]:
    stored = {event.id: (event.type, event.data) for event in case.stored.events}
    for event in case.call.events:
        if stored.get(event.id) != (event.type, event.data):
            yield f"a client saw {event}, but {stored.get(event.id)} is stored"


def _emitted_events_are_stored(case: Case) -> Iterator[str]:
    ticks = [event for event in case.stored.events if event.type == "tick"]
    signed = {(event.id, event.data["attempt"]) for event in ticks}
    for note in case.notes:
        if note.did == "emit" and (note.value, note.attempt) not in signed:
            yield f"attempt {note.attempt} was told that its event {note.value} is committed, but it is not stored"
    for attempt in range(1, case.stored.attempt + 1):
        kept = [event.data["n"] for event in ticks if event.data["attempt"] == attempt]
        completed = case.stored.output and case.stored.output["attempt"] == attempt
        if kept != list(range(case.stored.output["emitted"] if completed else len(kept))):
            yield f"the events of attempt {attempt} are missing, repeated or out of order: {kept}"


def _ids_have_no_gaps(case: Case) -> Iterator[str]:
    stored, seen = [event.id for event in case.stored.events], [event.id for event in case.call.events]
    for where, ids in (("stored", stored), ("seen by a client", seen)):
        if ids != list(range(1, len(ids) + 1)):
            yield f"the ids {where} are {ids}"


def _one_final_event_is_last(case: Case) -> Iterator[str]:
    events = case.stored.events
    finals = [event for event in events if event.type in FINAL_EVENTS]
    if case.stored.status in FINAL and (not finals or finals != events[-1:]):
        yield f"of {len(events)} events, the final ones are {[event.id for event in finals]}"
    elif finals and Outcome.of_event(finals[0].data) != case.stored.outcome:
        yield f"the final event is {finals[0].data}, but the invocation is {case.stored.outcome}"


def _only_the_active_attempt_wrote(case: Case) -> Iterator[str]:
    """Goes by the attempt that the handler signed with: a broken fence might store another number beside it."""
    stored, active = case.stored, 0
    for event in stored.events:
        if event.type == "run.started":
            active = event.data["attempt"]
        elif event.type == "tick" and not event.data["attempt"] == event.attempt == active:
            yield f"attempt {event.data['attempt']} wrote event {event.id} during attempt {active}"
    ends = {attempt.attempt: attempt.finished_at for attempt in stored.attempts}
    writes = [(f"event {e.id}", e.data["attempt"], e.created_at) for e in stored.events if e.type == "tick"]
    writes += [(repr(step.name), step.result["attempt"], step.created_at) for step in stored.steps]
    for what, attempt, at in writes:
        if (end := ends.get(attempt)) and at > end:
            yield f"attempt {attempt} wrote {what} {at - end} after it had ended"
    if stored.output and stored.output["attempt"] != stored.attempt:
        yield f"attempt {stored.output['attempt']} wrote the output during attempt {stored.attempt}"
    if stored.error and stored.error["code"] == "PLANNED" and stored.error["message"] != f"attempt {stored.attempt}":
        yield f"{stored.error['message']} wrote the error during attempt {stored.attempt}"


def _stored_steps_were_reused(case: Case) -> Iterator[str]:
    steps = {step.name: step for step in case.stored.steps}
    for note in case.notes:
        if note.did == "step" and (step := steps.get(str(note.value))) and note.attempt > step.attempt:
            yield f"attempt {step.attempt} stored {step.name!r}, and attempt {note.attempt} ran it again"
    if case.stored.output and case.stored.output["steps"] != {name: step.result for name, step in steps.items()}:
        yield "the step results that the handler got are not the stored ones"


def _turns_never_overlapped(turns: list[Case]) -> Iterator[str]:
    started = [(case.stored.started_at, case.stored) for case in turns if case.stored.started_at]
    for (_, earlier), (start, later) in pairwise(sorted(started, key=lambda pair: pair[0])):
        if earlier.finished_at is None or earlier.finished_at > start:
            yield f"{later.id} started before {earlier.id} had ended"


def _turns_ran_in_accepted_order(turns: list[Case]) -> Iterator[str]:
    """Clients know the order of two turns only if one was acknowledged before the other was first sent."""
    started = [(case.stored.started_at, case.call) for case in turns if case.stored.started_at]
    newest: Call | None = None
    for _, call in sorted(started, key=lambda pair: pair[0]):
        if newest and call.acknowledged_at and call.acknowledged_at < newest.sent_at:
            yield f"{call.id} was acknowledged before {newest.id} was sent, but ran after it"
        if newest is None or call.sent_at > newest.sent_at:
            newest = call


INVOCATION_RULES = {
    "request": _is_what_was_sent,
    "early start": _waited_for_its_time,
    "ending": _ended_once,
    "outcome": _ended_as_clients_saw,
    "cause": _ended_for_a_reason,
    "attempt": _attempts_ran_once_each,
    "seen event": _seen_events_are_stored,
    "emitted event": _emitted_events_are_stored,
    "gap": _ids_have_no_gaps,
    "final event": _one_final_event_is_last,
    "superseded write": _only_the_active_attempt_wrote,
    "step": _stored_steps_were_reused,
}
RULES_FOR_STEERED = {"request", "outcome", "seen event", "gap", "final event"}
"""An invocation that another took as steering has no attempt, and an output that no handler wrote."""
RULES_FOR_NOTICES = {"ending", "attempt", "gap", "final event"}
"""The others are about a client, or about what the agent under test writes."""
SESSION_RULES = {"session overlap": _turns_never_overlapped, "session order": _turns_ran_in_accepted_order}
