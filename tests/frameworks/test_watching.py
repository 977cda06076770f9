"""A model that a turn has followed is still what its owner made."""

import asyncio
import copy
import pickle
from dataclasses import dataclass
from unittest.mock import AsyncMock

import pytest
from agents import Agent, Model, ModelResponse, Usage

from agentkit.openai.watching import watch


@dataclass
class Canned(Model):
    name: str

    async def get_response(self, *_, **__):
        return ModelResponse([], Usage(), self.name)

    def stream_response(self, *_, **__):
        raise NotImplementedError


@pytest.mark.parametrize(
    "again", [lambda model: model, copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_it_can_be_compared_copied_pickled_and_called(again):
    watch(Agent("agent", model=(model := Canned("ours"))))
    watch(Agent("agent", model=(twin := again(model))))

    assert twin == Canned("ours") != Canned("theirs")
    assert asyncio.run(twin.get_response(None, [])).response_id == "ours"


def test_a_mock_of_a_model_still_answers():
    model = AsyncMock(spec=Model)
    model.get_response.return_value = "mocked"
    watch(Agent("agent", model=model))
    assert asyncio.run(model.get_response(None, [])) == "mocked"
