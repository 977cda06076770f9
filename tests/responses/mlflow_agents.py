"""Agents written for MLflow alone, and the one call that hosts each."""

import time
from pathlib import Path

from mlflow.pyfunc import ResponsesAgent
from mlflow.types.responses import ResponsesAgentResponse, ResponsesAgentStreamEvent

from agentkit.mlflow import host


class Recalling(ResponsesAgent):
    """Has no `predict_stream`."""

    def predict(self, request):
        said = [item.content for item in request.input if getattr(item, "role", "assistant") != "assistant"]
        return ResponsesAgentResponse(
            output=[self.create_text_output_item(" ".join(said), "m")],
            custom_outputs={"given": request.custom_inputs, "conversation": request.context.conversation_id},
        )


class Streaming(Recalling):
    def predict_stream(self, request):
        last = request.input[-1]
        if last.type == "mcp_approval_response":
            yield done(self.create_text_output_item(f"{last.approval_request_id}: {last.approve}", "m"))
        elif last.content == "pay":
            question = {"id": "q", "name": "pay", "arguments": '{"sum": 5}', "server_label": "bank"}
            yield done({"type": "mcp_approval_request", **question})
        else:
            yield done(self.create_function_call_item("f", "c1", "tax", "{}"))
            yield done(self.create_function_call_output_item("c1", "1"))
            yield ResponsesAgentStreamEvent(**self.create_text_delta("So ", "draft"))
            while (gate := (request.custom_inputs or {}).get("gate")) and not Path(gate).exists():
                time.sleep(0.01)
            response = self.predict(request)
            text = f"So {response.output[0].content[0]['text']}"
            yield done(self.create_text_output_item(text, "m"), custom_outputs=response.custom_outputs)


def done(item, **fields):
    return ResponsesAgentStreamEvent(type="response.output_item.done", item=item, **fields)


app = host(Streaming())
