import asyncio

import pytest

from agentkit import AgentKitClient


@pytest.fixture(scope="module")
def replicas(project, shared_serve, model):
    return project.serve(shared_serve, 2, model.environment)


@pytest.fixture
def sessions(shared_url):
    async def use(method, *arguments):
        async with AgentKitClient(owner="ann", database_url=shared_url) as client:
            return await getattr(client.sessions, method)(*arguments)

    return lambda *arguments: asyncio.run(use(*arguments))
