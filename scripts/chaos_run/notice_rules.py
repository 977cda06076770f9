"""Compares what on_finish and the webhooks' receiver were told with how each invocation ended."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tests.support.calls import FINAL

from .flow_rules import CLOCK_ERROR
from .records import ON_FINISH, WEBHOOK, Call, Delivery, Outcome, Records, Stored, Violation


@dataclass(frozen=True)
class Reporting:
    """All that one of the two built-in agents did about one invocation."""

    agent: str
    subject: Stored
    is_wanted: bool
    notices: list[Stored]
    deliveries: list[Delivery]


def check_notices(records: Records) -> Iterator[Violation]:
    notices: dict[tuple[str | None, str], list[Stored]] = defaultdict(list)
    for notice in records.stored:
        if notice.is_notice:
            notices[notice.agent, notice.metadata["invocation_id"]].append(notice)
    deliveries: dict[tuple[str | None, str], list[Delivery]] = defaultdict(list)
    for delivery in deliveries_of(records):
        deliveries[delivery.agent, delivery.invocation_id].append(delivery)

    with_webhook = {call.id for call in records.calls if call.webhook}
    for subject in records.stored:
        wanted = {ON_FINISH: records.has_on_finish and not subject.is_notice, WEBHOOK: subject.id in with_webhook}
        for agent, is_wanted in wanted.items():
            key = agent, subject.id
            reporting = Reporting(agent, subject, is_wanted, notices.pop(key, []), deliveries.pop(key, []))
            for kind, rule in NOTICE_RULES.items():
                yield from (Violation(kind, subject.id, f"{agent}: {detail}") for detail in rule(reporting))
    for by, id in notices.keys() | deliveries.keys():
        yield Violation("stray notice", id, f"{by}: it was reported, but is not stored")
    for id in records.unverified:
        yield Violation("signature", id, "the receiver could not verify a post")


def calls_of_notices(records: Records) -> dict[str, Call]:
    """Nobody asks for a notice, so these only let the rules about attempts and streams cover them."""
    return {each.id: Call(each.id, each.input) for each in records.stored if each.is_notice}


def deliveries_of(records: Records) -> list[Delivery]:
    told = [(note.invocation_id, json.loads(str(note.value))) for note in records.notes if note.did == "told"]
    return records.posts + [
        Delivery(ON_FINISH, notice_id, id, Outcome(**outcome), at, accepted)
        for notice_id, (id, outcome, at, accepted) in told
    ]


def _was_delivered(reporting: Reporting) -> Iterator[str]:
    """A notice can reach max_crashes like any invocation. crash_rules.py counts its crashes."""
    if not reporting.is_wanted or reporting.subject.status not in FINAL:
        return
    if any(notice.crashed_too_often for notice in reporting.notices):
        return
    if not any(delivery.accepted for delivery in reporting.deliveries):
        yield f"none of {len(reporting.deliveries)} deliveries was accepted"
    if "completed" not in (statuses := [notice.status for notice in reporting.notices]):
        yield f"its notices are {statuses}"


def _told_the_stored_outcome(reporting: Reporting) -> Iterator[str]:
    for delivery in reporting.deliveries:
        if delivery.outcome != reporting.subject.outcome:
            yield f"it told of {delivery.outcome}, but {reporting.subject.outcome} is stored"


def _came_after_the_end(reporting: Reporting) -> Iterator[str]:
    end = reporting.subject.finished_at
    if end is None and (reporting.notices or reporting.deliveries):
        yield f"it was reported, but is still {reporting.subject.status}"
    for delivery in reporting.deliveries:
        if end and delivery.at < end.timestamp() - CLOCK_ERROR:
            yield f"it was reported {end.timestamp() - delivery.at:.3f} s before its end"


def _came_from_one_notice(reporting: Reporting) -> Iterator[str]:
    """A post's webhook-id is its notice's id, by which a receiver recognises a repeat."""
    ids = {notice.id for notice in reporting.notices} | {delivery.notice_id for delivery in reporting.deliveries}
    if len(ids) > (1 if reporting.is_wanted else 0):
        yield f"it was reported under the ids {sorted(ids)}, " + (
            "not one" if reporting.is_wanted else "though nobody asked"
        )
    for notice in reporting.notices:
        if notice.owner != reporting.subject.owner:
            yield f"its notice belongs to {notice.owner!r}"


NOTICE_RULES = {
    "lost notice": _was_delivered,
    "wrong notice": _told_the_stored_outcome,
    "early notice": _came_after_the_end,
    "stray notice": _came_from_one_notice,
}
