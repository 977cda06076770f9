"""Other protocols than our own HTTP API. Each is a view of the same invocations."""
