import pytest


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    """An application reads the `.env` and the `agent.toml` of the working directory."""
    monkeypatch.chdir(tmp_path)
