"""Runs an application inside a test, on a schema of its own."""

from agentkit.testing.agent import Agent, serve
from agentkit.testing.run import Run

__all__ = ["Agent", "Run", "serve"]
