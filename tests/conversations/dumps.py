"""Searching a whole database for a word."""

import subprocess

from tests.support.postgres import server_binaries


def dump(url):
    """Both schemas. Bytes are shown as text, so that a search finds what checkpoints hold."""
    environment = {"PGOPTIONS": "-c bytea_output=escape"}
    command = [server_binaries().directory / "pg_dump", "--data-only", url]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def tables_with(word, url):
    return [part.split()[0] for part in dump(url).split("\nCOPY ")[1:] if word in part]
