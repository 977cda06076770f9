"""The A2A protocol, version 1.0, over JSON-RPC."""
