"""Each framework's template, which does not trust its callers, as OpenAI's client sees it."""

import openai
import pytest

from tests.frameworks.chats import Project
from tests.support.calls import new_id
from tests.support.model import USAGE, Model

pytestmark = pytest.mark.slow

NEEDS_APPROVAL = {
    "langgraph": 'call send_email {"to": "a", "text": "b"}',
    "openai": 'call send_message {"recipient": "a", "text": "b"}',
}
EMBED = "lambda texts: [['coffee' in text or 'beverage' in text, 'dog' in text] for text in texts]"


@pytest.fixture(scope="module")
def responses(framework, shared_serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp(framework) / "my-agent"
    Project(folder, framework)
    adapter = folder / "runtime/adapter.py"
    adapter.write_text(adapter.read_text().replace("chat.actor)", f"chat.actor, embed={EMBED})"))
    with Model() as model:
        server = shared_serve(app="runtime.main:app", cwd=folder, env=model.environment, trust_proxy=True)
        options = {"default_headers": {"X-Forwarded-User": new_id()}, "_strict_response_validation": True}
        with openai.OpenAI(base_url=server.url, api_key="none", **options) as client:
            yield client.responses


def test_its_memory_tools_search_by_meaning_and_each_call_to_the_model_is_counted(responses):
    for fact in ("Drinks coffee", "Has a dog"):
        responses.create(model="m", input=f'call save_memory {{"content": "{fact}"}}')
    found = responses.create(model="m", input='call search_memory {"query": "beverage"}')
    assert ("coffee" in found.output_text, "dog" in found.output_text) == (True, False)
    assert found.usage.total_tokens == 2 * USAGE["total_tokens"]


def test_the_reason_for_a_refusal_reaches_its_model(responses, framework):
    question = responses.create(model="m", input=NEEDS_APPROVAL[framework]).output[-1]
    answer = {"type": "mcp_approval_response", "approval_request_id": question.id, "approve": False}
    assert "Not today" in responses.create(model="m", input=[{**answer, "reason": "Not today"}]).output_text


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"instructions": "Be brief."}, "instructions"),
        ({"input": [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Hi"}]}, "only user messages"),
    ],
)
def test_what_a_caller_may_not_send_is_refused_in_its_own_words(responses, parameters, cause):
    with pytest.raises(openai.UnprocessableEntityError, match=cause):
        responses.create(**{"model": "m", "input": "Hi", **parameters})
