"""A worker works out the claims of the requests that it has just sent, where Postgres could have described them."""

from uuid import uuid4

import msgspec
import pytest
from msgspec.structs import replace

from agentkit.store.records import AcceptReply, Claim, PinnedRequest, Request
from tests.sql.engine import WORKER

TAGS = {"zz": "1", "b": "2", "é": "3", "a" * 9: "4", "\uff5e!": "5", "😀": "6"}


def plain():
    return Request(uuid4(), "", None, '{"b": 1, "a": 2}', {}, 0, None, "enqueue")


def elaborate():
    options = {"trace": {"traceparent": "00-1"}, "by_operator": True, "webhook": "http://127.0.0.1/hook"}
    return PinnedRequest(uuid4(), "zoë", "s", "1", TAGS, 5, 600.0, "steer", holder=WORKER, pin=7, **options)


@pytest.mark.parametrize("requests", [[plain], [elaborate], [plain, elaborate, plain]])
def test_they_are_the_same_claims(engine, requests):
    engine.db.execute("update _workers set version = 'v7'")
    batch = [make() for make in requests]
    reply = engine.call(
        "accept_invocations", msgspec.json.encode(batch).decode(), WORKER, 1, 9, False, 0, True, None, True
    )
    accepted = msgspec.convert(reply, AcceptReply)
    described = {claim.key: claim for claim in msgspec.convert(engine.call("attempts_claimed", WORKER, 1), list[Claim])}
    assert accepted.started.keys == described.keys()
    for request, receipt in zip(batch, accepted.receipts, strict=True):
        ours, theirs = accepted.started.claim(receipt.key, request), described[receipt.key]
        assert replace(ours, seconds_left=None) == replace(theirs, seconds_left=None)
        assert list(ours.metadata) == list(theirs.metadata)
        assert ours.seconds_left == theirs.seconds_left is None or ours.seconds_left >= theirs.seconds_left > 0
