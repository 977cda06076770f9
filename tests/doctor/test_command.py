"""`agentkit doctor` in each kind of folder, with a model, and on a terminal."""

import subprocess
import sys

import pytest

from agentkit.cli.database import DEV_FOLDER
from agentkit.cli.dev.database import local_database
from agentkit.doctor.checks import Checks
from tests.cli.commands import HOSTILE, Commands, assert_harmless
from tests.doctor.reports import examine
from tests.support.model import Model
from tests.support.ports import free_port
from tests.support.postgres import migrate
from tests.support.replies import Raw, Refusal
from tests.support.servers import environment
from tests.support.workspace import Workspace

KEY = "sk-a-key-that-must-not-be-shown"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "agent.toml").write_text('[agent]\nname = "shop"\n')
    return tmp_path


@pytest.fixture
def refusing():
    """Gives the variables for a model's server that answers as it is told."""
    with Workspace() as server:

        def answering(status, message):
            def refuse(call):
                raise Refusal(status, "REFUSED", message)

            server.route("POST", "/v1/chat/completions", refuse)
            return {"AGENTKIT_MODEL": "small", "OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}

        yield answering


def test_an_empty_folder_lacks_only_a_database(doctor):
    assert "Set DATABASE_URL" in doctor().only("problem", "database")


def test_a_new_project_has_no_problem_and_gets_no_database(tmp_path):
    Commands(tmp_path)("init", "shop", "--framework", "openai")
    before = sorted(tmp_path.rglob("*"))
    report = examine(tmp_path / "shop" / "agent")
    assert (report.named("problem"), report.named("warning")) == ([], ["database", "model"])
    assert "while `agentkit dev` runs" in report.message("warning", "database")
    assert "Set AGENTKIT_MODEL" in report.message("warning", "model")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_the_private_database_is_checked_while_it_runs_and_never_started(doctor, tmp_path):
    with local_database(tmp_path / DEV_FOLDER) as private:
        migrate(private.url)
        report = doctor()
        service_file = next((tmp_path / DEV_FOLDER).glob("*.conf"))
        left_by_a_crash = service_file.read_text()
    assert report.is_clean
    assert "the private one" in report.message("ok", "database")
    assert "is not running" in doctor().only("warning", "database")
    service_file.write_text(left_by_a_crash)
    assert "is not running" in doctor().only("warning", "database")


def test_a_custom_server_needs_no_database(doctor, tmp_path):
    (tmp_path / "agent.toml").write_text('[agent]\nserver = "custom"\n')
    assert "needs none" in doctor().message("skipped", "database")


def test_a_broken_project_file_is_the_one_problem(doctor, tmp_path):
    (tmp_path / "agent.toml").write_text("[agent]\nnaem = 1\n")
    assert "agent.naem: unknown key" in doctor().only("problem", "project")


@pytest.mark.slow
def test_plain_postgres_and_a_model_load_no_sdk(shared_url, project):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import agentkit.cli as c; c.main()"
    with Model() as model:
        variables = environment(database_url=shared_url) | model.environment
        printed = subprocess.check_output(
            [sys.executable, "-c", program, "doctor"], cwd=project, env=variables, text=True
        )
    *report, modules = printed.splitlines()
    assert report[-1] == "0 problems, 0 warnings, 1 skipped."
    assert not {"databricks", "openai", "alembic"} & set(modules.split())


def test_the_model_is_asked_once_whatever_is_wrong_with_the_database(doctor, tmp_path):
    with Model() as model:
        variables = model.environment | {"OPENAI_API_KEY": KEY}
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        report = doctor(concurrency="many")
    assert "AGENTKIT_CONCURRENCY" in report.only("problem", "settings")
    assert report.message("ok", "model") == f'"scripted" at {model.url}/v1 answers'
    assert [(each["path"], each["token"]) for each in model.requests] == [("/v1/chat/completions", KEY)]


@pytest.mark.parametrize(
    ("status", "cure"),
    [(401, "OPENAI_API_KEY"), (404, "AGENTKIT_MODEL"), (429, "quota"), (503, "later"), (200, "ends in /v1")],
)
def test_a_models_refusal_has_its_cure_and_not_the_key(doctor, project, refusing, status, cure):
    report = doctor(env=refusing(status, f"Not with {KEY}. " + "More. " * 1000))
    message = report.message("problem", "model")
    assert cure in message
    assert ("Not with [hidden]" in message) == (status != 200)
    assert KEY not in report.text
    assert len(message) < 2000


@pytest.mark.parametrize(
    ("url", "key", "expected"),
    [
        ("http://me:a-secret-word@127.0.0.1:{}/v1", KEY, "Cannot reach the model"),
        ("http://me:a-secret/word@127.0.0.1:{}/v1", KEY, "OPENAI_BASE_URL is malformed"),
        ("http://127.0.0.1:{}/v1", "a-secret\u2026", "Copy it anew"),
        ("127.0.0.1:{}", KEY, "must start with http"),
    ],
)
def test_a_models_settings_that_lead_nowhere_are_named_without_secrets(doctor, project, url, key, expected):
    report = doctor(env={"AGENTKIT_MODEL": "small", "OPENAI_BASE_URL": url.format(free_port()), "OPENAI_API_KEY": key})
    assert expected in report.message("problem", "model")
    assert "a-secret" not in report.text


def test_a_servers_words_stay_text_and_cannot_pass_for_a_finding(project, refusing):
    variables = refusing(400, f"{HOSTILE}\nok       forged")
    (project / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    for shown in (Commands(project).on_terminal("doctor"), Commands(project).run("doctor").stdout):
        assert_harmless(shown)
        assert "forged" in shown
        assert "\nok       forged" not in shown
        assert shown.endswith("1 problem, 1 warning, 13 skipped.\n")


def test_an_unforeseen_failure_is_a_problem_of_its_check_alone():
    findings = []
    checks = Checks(30, findings.append)
    checks.run("first", lambda: {}["missing"])
    checks.run("second", lambda: "fine")
    assert [(each.status, each.message) for each in findings] == [("problem", "KeyError: 'missing'"), ("ok", "fine")]


@pytest.mark.parametrize(
    ("first", "status", "expected"),
    [
        (b'{"error": {"message": "Out of memory"}}', "problem", "failed: Out of memory"),
        (b'{"choices": [], "error": null}', "ok", "answers"),
    ],
)
def test_a_stream_is_judged_by_its_first_piece(doctor, project, first, status, expected):
    with Workspace() as server:
        reply = Raw(200, "text/event-stream", b": waiting\n\ndata: %s\n\n" % first)
        server.route("POST", "/chat/completions", lambda _: reply)
        report = doctor(env={"AGENTKIT_MODEL": "small", "OPENAI_BASE_URL": server.url})
    assert expected in report.message(status, "model")
