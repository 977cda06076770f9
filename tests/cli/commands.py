"""Runs `agentkit` as a user does: as a process, printing to pipes or to a terminal."""

import json
import os
import pty
import subprocess
import sys
import tty
import unicodedata
from contextlib import contextmanager, suppress

from tests.support.forking import parents
from tests.support.servers import environment

HOSTILE = "é \x1b[2J\x1b]0;title\x07 \x9b31m \u202egnp \u2066 \r\x08\x7f [bold red]x[/] [/nothing]"


class Commands:
    """`settings` configure every command, and a call's own add to them."""

    def __init__(self, directory, **settings):
        self._directory = directory
        self._settings = settings

    @contextmanager
    def start(self, *arguments, env=None, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **settings):
        with parents.start(
            [sys.executable, "-m", "agentkit", *map(str, arguments)],
            cwd=self._directory,
            # A user's output is buffered, and must still be live.
            env={**environment(**{**self._settings, **settings}), "PYTHONUNBUFFERED": "", **(env or {})},
            streams=(subprocess.PIPE, stdout, stderr),
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, stdin="", **options):
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(stdin, timeout=60)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def __call__(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options))

    def refusal(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode in (1, 2)
        assert "Traceback" not in result.stderr
        return result.stderr

    def on_terminal(self, *arguments):
        """All that a terminal is sent. click strips colour codes from pipes, which would hide a fault."""
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        sent = b""
        with self.start(*arguments, stdout=theirs, stderr=theirs), os.fdopen(ours, "rb", buffering=0) as screen:
            os.close(theirs)
            with suppress(OSError):  # how Linux says that the other end has closed
                while chunk := screen.read(65536):
                    sent += chunk
        return sent.decode()


def assert_harmless(shown):
    assert [each for each in shown if unicodedata.category(each) in ("Cc", "Cf") and each != "\n"] == []
    assert "\\u001b[2J" in shown
