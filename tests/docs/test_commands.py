"""Every command line in the manual is one that the real command accepts."""

import os
import re
import shlex
from contextlib import suppress
from itertools import groupby
from unittest import mock

import click
import pytest
import uvicorn

from agentkit.cli import main
from tests.docs.pages import BLOCKS, PAGES
from tests.support.servers import ROOT

ID = "00000000-0000-4000-8000-000000000001"
PARSERS = {"agentkit": main, "uvicorn": uvicorn.main}
# These install, sign in or only prepare the next line. A block with any other program needs a test of its own.
NOT_RUN = {"cd", "cp", "databricks", "export", "jq", "pip", "python3", "source"}


def commands_in(script):
    """The words of each command. An id stands for what a substitution prints, and for what xargs adds."""
    substitution = re.compile(r"\$\((agentkit [^)]*)\)")
    lines = [*substitution.findall(script), *substitution.sub(ID, script).replace("\\\n", "").splitlines()]
    for line in lines:
        lexer = shlex.shlex(re.sub(r" < \S+", "", line), posix=True, punctuation_chars="|&;")
        lexer.whitespace_split = True
        for is_separator, group in groupby(lexer, lambda word: word in ("|", "&&", "||", ";")):
            if not is_separator:
                words = list(group)
                yield [*words[2:], ID] if words[:2] == ["xargs", "-n1"] else words


def is_only_parsed(block):
    """Whether this module's checks are all that the block needs."""
    return block.language == "sh" and all(
        program in PARSERS or program in NOT_RUN or program.startswith("scripts/")
        for program, *_ in commands_in(block.code)
    )


def parse(command, arguments):
    """Converts and checks the arguments, and runs nothing."""
    while isinstance(command, click.Group) and arguments:
        assert arguments[0] in command.commands, f"{command.name} has no command {arguments[0]}"
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if not isinstance(command, click.Group):
        with mock.patch.dict(os.environ):  # parsing --profile sets a variable
            command.make_context(command.name, list(arguments)).close()


def options_of(command):
    own = {name for parameter in command.params for name in parameter.opts if name.startswith("--")}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.language == "sh"], ids=str)
def test_the_commands_of_a_shell_block_parse(block):
    for program, *arguments in commands_in(block.code):
        if program in PARSERS:
            parse(PARSERS[program], arguments)
        elif program.startswith("scripts/"):
            usage = re.search(r"# Usage: .*", (ROOT / program).read_text())[0]
            assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage))


def test_the_commands_named_in_prose_parse():
    spans = {span for page in PAGES.values() for span in page.code_spans if span.startswith("agentkit ")}
    assert spans
    for span in spans:
        with suppress(click.MissingParameter):  # a sentence may name a command without its arguments
            parse(main, next(commands_in(span.replace(" N", " 2")))[1:])


@pytest.mark.parametrize("line", ["agentkit serve --wrokers 2", 'echo "$(agentkit invoke)"', "a | agentkit purge -x"])
def test_a_wrong_command_line_would_be_noticed(line):
    [arguments] = [arguments for program, *arguments in commands_in(line) if program == "agentkit"]
    with pytest.raises(click.UsageError):
        parse(main, arguments)


def test_every_option_is_in_the_manual():
    text = "".join(PAGES[name].text for name in ("commands.md", "databricks.md", "tools.md"))
    assert options_of(main) - set(re.findall(r"--[\w-]+", text)) == set()
