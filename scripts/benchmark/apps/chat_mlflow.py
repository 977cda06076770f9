"""The contestant for MLflow: the hosted agent with default settings."""

from agentkit.mlflow import host

from .responses_agent import agent

app = host(agent)
