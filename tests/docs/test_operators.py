"""The examples of operators.md."""

from litestar.testing import TestClient

from agentkit import AgentError, Client
from tests.docs.pages import example
from tests.docs.running import call, output_of, run
from tests.support.calls import submit
from tests.waiting.scripts import output, signal, suspended

REFUNDS = example("operators.md", "# refunds.py")
APPROVING = example("operators.md", "all_owners=True")
SUPERVISORS = example("operators.md", "async def authenticate")


def test_the_operator_approves_small_refunds_and_the_customer_cannot(serve_example, monkeypatch):
    server = serve_example(REFUNDS.code, operator_token="0perator")
    small, large = submit(server, 20), submit(server, 500)
    for id in (small, large):
        suspended(server, id)
    assert signal(server, large, "approval", True).status_code == 403

    monkeypatch.setenv("AGENTKIT_OPERATOR_TOKEN", "0perator")
    exec(APPROVING.calling(server), {})

    assert [output(server, id) for id in (small, large)] == [{"refunded": 20}, {"refunded": 0}]
    with Client(server.url, token="0perator", owner="ann") as client:
        assert client.invoke(500).output == {"refunded": 500}


def test_a_supervisor_signs_in_as_a_customer_does(configured):
    def verify(header):
        if header not in ("ann", "sue"):
            raise AgentError("UNAUTHENTICATED", "Sign in.", 401)
        return {"sub": header, **({"role": "supervisor"} if header == "sue" else {})}

    app = run(SUPERVISORS, verify=verify)["app"]

    @app.invoke
    async def who(input, context):
        return [context.owner, context.by_operator]

    with TestClient(app) as http:
        assert output_of(http, 1, {"Authorization": "ann"}) == ["ann", False]
        assert output_of(http, 1, {"Authorization": "sue", "X-AgentKit-Owner": "ann"}) == ["ann", True]
        assert call(http, 1, {"Authorization": "ann", "X-AgentKit-Owner": "sue"}).status_code == 403
