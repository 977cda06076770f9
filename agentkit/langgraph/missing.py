"""What a model is told of a call that was cut short, when its tool is no longer there to be run again."""

from collections.abc import Collection, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from agentkit.chat.adapting import UNKNOWN_OUTCOME


class MissingTools(BaseCallbackHandler):
    """A `ToolNode` says that there is no such tool, which would let a model think that nothing has happened.

    No tool starts, so the result is mended as its node ends. `calls` are the ids of those that may have begun.
    """

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, calls: Collection[str]) -> None:
        self._calls = calls

    def on_chain_end(self, outputs: Any, **_: Any) -> None:
        for result in _results_in(outputs):
            if result.tool_call_id in self._calls and _says_no_such_tool(result):
                result.content = UNKNOWN_OUTCOME


def _says_no_such_tool(result: ToolMessage) -> bool:
    return result.status == "error" and result.text.startswith(f"Error: {result.name} is not a valid tool")


def _results_in(output: Any) -> Iterator[ToolMessage]:
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from _results_in(output.update)
    elif isinstance(output, dict):
        yield from _results_in(output.get("messages"))
    elif isinstance(output, list):
        for each in output:
            yield from _results_in(each)
