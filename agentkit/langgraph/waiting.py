"""Lets a graph's nodes and tools wait and spawn."""

from langgraph.config import get_config

from agentkit.chat.adapting import Unsuspendable
from agentkit.context import InvocationContext
from agentkit.langgraph.guard import Guard
from agentkit.langgraph.keeping import TurnKeeper
from agentkit.langgraph.thread import Thread


class Tasks:
    def __init__(self, context: InvocationContext, keeper: TurnKeeper, thread: Thread, guard: Guard) -> None:
        self._guard = guard
        self._keeper = keeper
        self._thread = thread
        self._unsuspendable = Unsuspendable(context)

    def name_current(self) -> str:
        """A task's namespace derives from its checkpoint, so it is the same in every attempt once that is stored."""
        try:
            metadata = get_config().get("metadata", {})
        except RuntimeError:  # outside of any node
            return ""
        namespace, call = metadata.get("langgraph_checkpoint_ns", ""), metadata.get("lc_tool_call_id")
        self._guard.note_wait(namespace, call)
        self._keeper.save()
        # A task that no `Send` has made is a whole `ToolNode`, whose finished calls a wake would repeat.
        is_whole_node = metadata.get("langgraph_node") in metadata.get("langgraph_path", ())
        has_siblings = call and is_whole_node and not self._thread.is_sole_call(namespace)
        if has_siblings or not self._thread.has_checkpoint_for(namespace):
            self._unsuspendable.set(True)
        return f"{namespace} {call or ''}"

    def end_step(self) -> None:
        self._unsuspendable.set(False)
