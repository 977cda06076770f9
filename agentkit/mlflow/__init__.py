"""Hosts an MLflow `ResponsesAgent` as it is. Needs the `mlflow` extra."""

from importlib.util import find_spec

if find_spec("mlflow") is None:
    raise ModuleNotFoundError("agentkit.mlflow needs MLflow. Install AgentKit with its mlflow extra.", name="mlflow")

from agentkit.mlflow.hosting import host

__all__ = ["host"]
