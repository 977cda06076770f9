import pytest

from agentkit import DurableAgentServer


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    """Examples read the `.env` and the `agent.toml` of the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def configured(database_url, monkeypatch):
    """An example's `DurableAgentServer()` finds the test's database."""
    monkeypatch.setenv("DATABASE_URL", database_url)


@pytest.fixture
def app(configured):
    """The application that a fragment assumes."""
    return DurableAgentServer()


@pytest.fixture
def serve_example(serve, tmp_path):
    """Serves an example's `app` from a process of its own."""

    def start(code, **options):
        (tmp_path / "main.py").write_text(code)
        return serve("main:app", cwd=tmp_path, **options)

    return start
