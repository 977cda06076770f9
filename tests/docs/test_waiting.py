"""The example of waiting.md, run in this process."""

import uuid

import pytest
from litestar.testing import TestClient

from tests.docs.pages import example
from tests.docs.running import run

REFUNDS = example("waiting.md", "# refunds.py")

pytestmark = pytest.mark.usefixtures("configured")


def test_the_refund_adds_its_children_up_and_asks_once(db, wait_until):
    body = {"id": str(uuid.uuid4()), "input": {"orders": [1, 2]}}
    with TestClient(run(REFUNDS)["app"]) as http:
        url = http.post("/api/invocations", json={**body, "background": True}).json()["status_url"]
        wait_until(lambda: [wait["name"] for wait in http.get(url).json()["waiting_for"]] == ["approval"])
        http.post(f"{url}/signals", json={"name": "approval", "value": True})

        assert http.post("/api/invocations", json=body).json()["output"] == {"refunded": 30}
    assert db.execute("select data ->> 'text' as text from events where type = 'question'").fetchall() == [
        {"text": "Refund 30?"}
    ]
