import pytest

from agentkit import AgentKitClient
from tests.support.calls import new_id


@pytest.fixture
async def client(shared_url):
    async with AgentKitClient(owner=new_id(), database_url=shared_url) as client:
        yield client


@pytest.fixture
async def stranger(shared_url):
    async with AgentKitClient(owner=new_id(), database_url=shared_url) as client:
        yield client
