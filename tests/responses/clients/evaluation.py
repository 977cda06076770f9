"""A program that evaluates the Databricks app "my-agent" with MLflow, which keeps its state in globals.

It reads the rows as JSON, and prints the metrics. Its store is in the working directory.
"""

import json
import sys
from contextlib import redirect_stdout

import mlflow
from mlflow.genai import scorer
from mlflow.genai.utils.trace_utils import parse_outputs_to_str
from mlflow.types.responses import ResponsesAgentResponse


@scorer
def has_answer(outputs, expectations):
    """Reads the answer as MLflow's own judges do."""
    return parse_outputs_to_str(outputs).startswith(expectations["answer"])


@scorer
def has_items(outputs, expectations):
    return [item.type for item in ResponsesAgentResponse(**outputs).output] == expectations["items"]


def evaluate(rows):
    mlflow.set_tracking_uri("./mlruns")
    agent = mlflow.genai.to_predict_fn("apps:/my-agent")

    def predict(input):
        """An evaluation makes one call for each row, and has nobody to ask. So this function approves."""
        response = agent(input=input)
        asked = [item["id"] for item in response["output"] if item["type"] == "mcp_approval_request"]
        answers = [{"type": "mcp_approval_response", "approval_request_id": id, "approve": True} for id in asked]
        return agent(input=[*input, *response["output"], *answers]) if asked else response

    return mlflow.genai.evaluate(rows, [has_answer, has_items], predict)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = evaluate(json.load(sys.stdin))
        print(*result.result_df["response"], sep="\n")
    print(json.dumps(result.metrics))
