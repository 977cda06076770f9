"""The HTTP API: routes, event streams and who may call."""
