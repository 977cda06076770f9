"""Later releases, made up from a copy of today's migrations and SQL."""

import shutil

from agentkit.store.migrations import schema

REVISION = """
from agentkit.store.migrations.revisions import Index, run_script_beside

revision, down_revision, indexes = "{:04}", "{:04}", {!r}

def upgrade():
    run_script_beside(__file__)
"""


class NextRelease:
    """From now on, this process migrates to it."""

    def __init__(self, folder, monkeypatch):
        self._monkeypatch = monkeypatch
        for name in ("MIGRATIONS", "SQL"):
            monkeypatch.setattr(schema, name, shutil.copytree(getattr(schema, name), folder / name))
        self.set(FORMAT=schema.FORMAT + 1, MEMORY_FORMAT=schema.MEMORY_FORMAT + 1)

    def set(self, **constants):
        for name, value in constants.items():
            self._monkeypatch.setattr(schema, name, value)

    def add_revision(self, script, *indexes):
        folder = schema.MIGRATIONS / "runtime"
        last = len(list(folder.glob("*.py")))
        (folder / f"{last + 1:04}.py").write_text(REVISION.format(last + 1, last, list(indexes)))
        (folder / f"{last + 1:04}.sql").write_text(script)

    def edit(self, old, new):
        """Replaces text that stands once in the runtime schema's SQL."""
        [path] = [path for path in schema.SQL.glob("runtime/*/*.sql") if old in path.read_text()]
        path.write_text(path.read_text().replace(old, new))
