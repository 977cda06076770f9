"""What `deploy` uploads, and what it never does."""

import subprocess

import pytest
import yaml

from agentkit.config.project import read_project
from agentkit.deploy.bundle import build_bundle
from agentkit.deploy.sources import read_sources
from agentkit.errors import SetupError

SCHEMA = {"name": "AGENTKIT_SCHEMA", "value": "support"}


@pytest.fixture(autouse=True)
def git_settings(tmp_path_factory, monkeypatch):
    """The folder of the user's own git settings, empty at first."""
    home = tmp_path_factory.mktemp("settings")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "git/config"))
    return home / "git"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, encoding="utf-8", newline="")


def bundle(root, files):
    write(root, {"agent.toml": '[agent]\napp = "main:app"\n', **files})
    return build_bundle(read_project(root / "agent.toml"), [SCHEMA])


def test_secrets_and_local_state_stay_behind_whatever_gitignore_says(tmp_path):
    private = [".env", ".ENV.local", "config/prod.env", ".agentkit/data/x", "env/pyvenv.cfg", "a/__pycache__/b.pyc"]
    private += [".env~", ".env-prod", ".env copy", "#.env#", ".pgpass", ".netrc"]
    write(tmp_path, {**dict.fromkeys(private, "secret"), ".gitignore": "!.env\n!.agentkit/\n", "main.py": ""})
    assert set(read_sources(tmp_path)) == {".gitignore", "main.py"}


def test_the_files_are_those_that_git_would_take(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    names = ["main.py", "a.log", "keep.log", "top.txt", "mine", "data/x", "data/keep.log", "é/top.txt", "é/a.csv"]
    write(tmp_path / "agent", {**dict.fromkeys(names, ""), "é/.gitignore": "*.csv\n"})
    write(
        tmp_path,
        {
            ".gitignore": "*.log\n",
            ".git/info/exclude": "mine\n",
            "agent/.gitignore": "\ufeffdata/\r\n!keep.log\r\n/top.txt",
        },
    )
    listing = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    taken = subprocess.check_output(listing, cwd=tmp_path / "agent", encoding="utf-8").split("\0")[:-1]
    assert set(read_sources(tmp_path / "agent")) == set(taken) > {"main.py", "keep.log", "é/top.txt"}


def test_what_the_user_ignores_in_every_repository_stays_behind(tmp_path, git_settings):
    write(tmp_path, {"main.py": "", "key.pem": "", "public.pem": "", "notes": "", ".gitignore": "!public.pem"})
    write(git_settings, {"ignore": "*.pem\n"})
    assert set(read_sources(tmp_path)) == {".gitignore", "main.py", "public.pem", "notes"}
    write(git_settings, {"config": f"[core]\nexcludesFile = {git_settings / 'other'}\n", "other": "notes\n"})
    assert set(read_sources(tmp_path)) == {".gitignore", "main.py", "public.pem", "key.pem"}


def test_a_link_is_followed_only_to_a_file_that_is_uploaded_anyway(tmp_path):
    write(tmp_path, {"prompt.md": "Be brief.", ".env": "secret"})
    (tmp_path / "same.md").symlink_to("prompt.md")
    assert read_sources(tmp_path)["same.md"] == b"Be brief."
    (tmp_path / "settings").symlink_to(".env")
    with pytest.raises(SetupError, match="settings is a link"):
        read_sources(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\ndependencies = ["durable-agentkit[openai] @ file:///src/kit", "tzdata>=1"]'},
        {
            "pyproject.toml": '[project]\ndependencies = ["durable-agentkit[openai]", "tzdata>=1"]\n'
            '[tool.uv.sources]\ndurable-agentkit = {path = "../kit"}\nfor-tests = {path = "../tests"}'
        },
        {"requirements.txt": "\ufeffDurable_AgentKit [openai] @ git+https://example.com/kit\r\ntzdata>=1\r\n"},
        {"requirements.txt": "-e git+https://example.com/kit#egg=durable-agentkit[openai]\ntzdata>=1"},
    ],
)
def test_the_uploaded_wheel_takes_the_place_of_this_package(tmp_path, files):
    made = bundle(tmp_path, files)
    [wheel] = (name for name in made if name.endswith(".whl"))
    assert made["requirements.txt"].decode() == f"./{wheel}[openai]\ntzdata>=1\n"
    assert bundle(tmp_path, files) == made


def test_the_projects_app_yaml_is_kept_and_made_to_migrate(tmp_path):
    own = "command: [agentkit, serve, --workers, 2]\nenv:\n  - {name: MODEL, value: é}\n"
    assert yaml.safe_load(bundle(tmp_path, {"app.yaml": own})["app.yaml"]) == {
        "command": ["agentkit", "serve", "--workers", "2", "--migrate"],
        "env": [{"name": "MODEL", "value": "é"}, SCHEMA],
    }


def test_an_application_with_migrate_in_its_name_is_still_migrated(tmp_path):
    made = bundle(tmp_path, {"app.yaml": "command: [agentkit, serve, 'migrate_bot:app']"})
    assert yaml.safe_load(made["app.yaml"])["command"][-1] == "--migrate"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"agent.toml": ""}, "Name the application"),
        ({".gitignore": "*.toml"}, "needs agent.toml"),
        ({"weights.bin": "x" * 11_000_000}, "weights.bin is over the 10 MB"),
        ({"requirements.txt": "agentkit>=1"}, "another package"),
        ({"requirements.txt": "-e ../library"}, "outside the project"),
        ({"app.yaml": "command: agentkit serve"}, "a list of words"),
        ({"app.yaml": "env:\n\t- x"}, "on line 2"),
        ({"app.yaml": "command: [uvicorn, 'main:app']"}, "must migrate"),
        ({"app.yaml": "env: [{name: AGENTKIT_SCHEMA, value: other}]"}, "sets AGENTKIT_SCHEMA"),
        ({"app.yaml": "env: [{name: DATABASE_URL, valueFrom: mine}]"}, "sets DATABASE_URL.*--database"),
        ({"app.yaml": "env: [{name: PGHOST, value: elsewhere}]"}, "sets PGHOST.*--database"),
        ({"requirements.txt": "tzdata==1 \\\n    --hash=sha256:00"}, "--no-hashes"),
        (
            {"pyproject.toml": 'project.dependencies = ["Our_Lib>=1"]\ntool.uv.sources.our-lib.path = "../lib"'},
            "our-lib .* requirements.txt",
        ),
    ],
)
def test_what_could_not_run_on_apps_is_refused_first(tmp_path, files, message):
    with pytest.raises(SetupError, match=message):
        bundle(tmp_path, files)
