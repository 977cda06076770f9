"""The MLflow agent: a streamed answer."""

import uuid
from collections.abc import Generator

import mlflow
from mlflow.pyfunc.model import ResponsesAgent
from mlflow.types.responses import ResponsesAgentRequest, ResponsesAgentResponse, ResponsesAgentStreamEvent

from .script import answer


class Scripted(ResponsesAgent):
    def predict(self, request: ResponsesAgentRequest) -> ResponsesAgentResponse:
        raise NotImplementedError("every contestant streams")

    def predict_stream(self, request: ResponsesAgentRequest) -> Generator[ResponsesAgentStreamEvent, None, None]:
        id, tokens = uuid.uuid4().hex, answer(vars(item) for item in request.input)
        for token in tokens:
            yield ResponsesAgentStreamEvent(**self.create_text_delta(token, id))
        item = self.create_text_output_item("".join(tokens), id)
        yield ResponsesAgentStreamEvent.model_validate({"type": "response.output_item.done", "item": item})


mlflow.tracing.disable()
agent = Scripted()
