"""Readers of what people write by hand: agent.toml and connection strings."""
