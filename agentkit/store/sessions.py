"""The functions that list, load and delete sessions, and what they return."""

from agentkit.store.calling import SchemaCalls


class SessionFunctions(SchemaCalls):
    """Those of the runtime schema, which asks the memory schema for its part."""
