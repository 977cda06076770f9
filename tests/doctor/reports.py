"""Runs `agentkit doctor` as a process, and reads its report."""

import json

from tests.cli.commands import Commands


class Report:
    def __init__(self, result):
        assert result.stderr == ""
        self.text = result.stdout
        printed = json.loads(result.stdout)
        self.statuses = {check["name"]: check["status"] for check in printed["checks"]}
        self._messages = {check["name"]: check["message"] for check in printed["checks"]}
        assert printed["ok"] == (not self.named("problem"))
        assert result.returncode == (0 if printed["ok"] else 1)

    def named(self, status):
        return [name for name, each in self.statuses.items() if each == status]

    def message(self, status, name):
        assert self.statuses[name] == status, self.text
        return self._messages[name]

    def only(self, status, name):
        """The message of the one check that is amiss."""
        assert self.named("problem") + self.named("warning") == [name], self.text
        return self.message(status, name)

    @property
    def is_clean(self):
        return not self.named("problem") + self.named("warning")


def examine(directory, *arguments, **options):
    return Report(Commands(directory).run("doctor", "--json", *arguments, **options))
