"""`agentkit dev`, with its private Postgres and its reloading server."""
