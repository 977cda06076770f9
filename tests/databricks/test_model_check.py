"""Asking a workspace whether it has a model."""

import threading

import pytest

from agentkit.databricks import models
from agentkit.databricks.models import check_model
from agentkit.databricks.workspace import sign_in
from agentkit.errors import SetupError


@pytest.fixture
def client(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.serving.own_endpoints = {"mine": "llm/v1/chat", "databricks-mine": None, "bge": "llm/v1/embeddings"}
    workspace.serving.services |= {"main.ml.chat", "system.ai.newest"}
    return sign_in(host=workspace.url, token=workspace.token_for("ann"), auth_type="pat")


@pytest.mark.parametrize(
    "name",
    [
        "system.ai.gpt-oss-120b",
        "`main`.`ml`.`chat` ",
        "databricks-gpt-oss-120b",
        "databricks-newest",
        "mine",
        "databricks-mine",
    ],
)
def test_a_model_that_is_there_passes_and_is_only_read(workspace, client, caplog, name):
    check_model(client, name)
    assert ({call.method for call in workspace.calls}, caplog.messages) == ({"GET"}, [])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("system.ai.gpt-0", 'no model service "system.ai.gpt-0".*list-model-services'),
        ("databricks-gpt-0", 'no serving endpoint "databricks-gpt-0"'),
        ("gpt-oss-120b", "no serving endpoint .* its full name"),
        ("bge", "makes embeddings"),
        ("ai.gpt-oss-120b", "not the name of a model"),
        ("mine/invocations", "not the name of a model"),
        ("", "must name a model service"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cure(client, name, message):
    with pytest.raises(SetupError, match=message):
        check_model(client, name)


def test_a_check_that_is_forbidden_or_not_offered_refuses_nothing(workspace, client, caplog):
    workspace.serving.forbidden = {"mine", "main.ml.chat"}
    check_model(client, "mine")
    check_model(client, "main.ml.chat")
    workspace.serving.has_gateway = False
    check_model(client, "main.ml.chat")
    reasons = [message.rpartition(" ")[2] for message in caplog.messages]
    assert reasons == ["(PERMISSION_DENIED).", "(PERMISSION_DENIED).", "(ENDPOINT_NOT_FOUND)."]


def test_a_silent_workspace_is_not_waited_for(workspace, client, caplog, monkeypatch):
    monkeypatch.setattr(models, "CHECK_SECONDS", 0.05)
    released = threading.Event()
    workspace.route("GET", "/api/2.0/serving-endpoints/mine", lambda _: released.wait(30) and {})
    check_model(client, "mine")
    released.set()
    assert caplog.messages == ["Could not check that the workspace has the model mine (TimeoutError)."]
