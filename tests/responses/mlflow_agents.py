"""Agents written for MLflow alone, and the one call that hosts each."""

import time
from pathlib import Path

from mlflow.pyfunc import ResponsesAgent
from mlflow.types.responses import ResponsesAgentResponse, ResponsesAgentStreamEvent

from agentkit import Retry
from agentkit.mlflow import host


class Recalling(ResponsesAgent):
    """Has no `predict_stream`."""

    def predict(self, request):
        if response := (request.custom_inputs or {}).get("response"):
            return response
        said = [item.content for item in request.input if getattr(item, "role", "assistant") != "assistant"]
        return ResponsesAgentResponse(
            output=[self.create_text_output_item(" ".join(said), "m")],
            custom_outputs={"given": request.custom_inputs, "conversation": request.context.conversation_id},
        )


class Streaming(Recalling):
    def predict_stream(self, request):
        last = request.input[-1]
        if events := (request.custom_inputs or {}).get("events"):
            yield from events
        elif ledger := (request.custom_inputs or {}).get("ledger"):
            yield from self.stumble(request, Path(ledger))
        elif last.type == "mcp_approval_response":
            answers = [
                " ".join([f"{item.approval_request_id}: {item.approve}", *filter(None, [getattr(item, "reason", "")])])
                for item in request.input
                if item.type == last.type
            ]
            yield done(
                self.create_text_output_item(", ".join(answers), "m"), custom_outputs={"seen": len(request.input)}
            )
        elif last.content in ("pay", "pay twice"):
            for id in "qr"[: len(last.content.split())]:
                question = {"id": id, "name": "pay", "arguments": '{"sum": 5}', "server_label": "bank"}
                yield done({"type": "mcp_approval_request", **question})
        elif last.content == "show":
            yield done(self.create_text_output_item("So", "m"), custom_outputs=request.model_dump(exclude_none=True))
        elif last.content == "look":
            yield from self.look()
        elif last.content == "raise":
            yield self.create_text_delta("So", "m")
            raise ValueError("a secret")
        elif last.content == "give up":
            yield {"type": "response.failed", "response": {"error": {"code": "quota", "message": "None left."}}}
        elif last.content == "go on":
            try:
                while True:
                    yield self.create_text_delta(".", "m")
                    time.sleep(0.01)
            finally:
                Path(request.custom_inputs["stopped"]).touch()
        else:
            yield done(self.create_function_call_item("f", "c1", "tax", "{}"))
            yield done(self.create_function_call_output_item("c1", "1"))
            yield ResponsesAgentStreamEvent(**self.create_text_delta("So ", "draft"))
            while (gate := (request.custom_inputs or {}).get("gate")) and not Path(gate).exists():
                time.sleep(0.01)
            response = self.predict(request)
            text = f"So {response.output[0].content[0]['text']}"
            yield done(self.create_text_output_item(text, "m"), custom_outputs=response.custom_outputs)

    def stumble(self, request, ledger):
        """Runs a tool unless it has its result, and fails as `fail` says the first time. It notes both."""
        if not any(item.type == "function_call_output" for item in request.input):
            ledger.write_text(f"{ledger.read_text()} tool")
            while request.custom_inputs.get("hangs"):
                time.sleep(0.01)
            if not request.custom_inputs.get("in_tool"):
                yield done(self.create_function_call_item("f", "c1", "tax", "{}"))
                yield done(self.create_function_call_output_item("c1", "1"))
        if "failure" not in ledger.read_text():
            ledger.write_text(f"{ledger.read_text()} failure")
            raise ConnectionError if request.custom_inputs.get("passing") else ValueError
        yield done(self.create_text_output_item(self.predict(request).output[0].content[0]["text"] or "Done", "m"))

    def look(self):
        """Plain dicts. No item completes the first text, and the last item does not have its deltas' id."""
        source = {"type": "url_citation", "title": "Tax", "url": "https://example.com"}
        yield {"type": "response.output_item.done", "item": self.create_reasoning_item("r", "Hm.")}
        yield self.create_text_delta("Looking. ", "first")
        yield done(self.create_function_call_item("f", "c1", "tax", "{}"))
        yield done(self.create_function_call_output_item("c1", "1"))
        yield self.create_text_delta("It is 1.", "second")
        yield self.create_annotation_added("second", source)
        yield done(self.create_text_output_item("It is 1.", "other", [source]))


def done(item, **fields):
    return ResponsesAgentStreamEvent(type="response.output_item.done", item=item, **fields)


app = host(Streaming(), retry=Retry(on=ConnectionError, delay=0))
