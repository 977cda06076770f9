"""Applications for the kit to run."""

from uuid import uuid4

from agentkit import DurableAgentServer


def app_of(handler, *, recovers=True, **options):
    app = DurableAgentServer(**options)
    app.invoke(handler)
    if recovers:
        app.recover(handler)
    return app


async def echo(input, context):
    return input


class Handlers:
    """Lets tests share a server, each with handlers of its own. An input names the one to run."""

    def __init__(self):
        self._by_name = {}

    def add(self, handler):
        """Returns the input that runs it."""
        self._by_name[name := str(uuid4())] = handler
        return name

    async def __call__(self, input, context):
        return await self._by_name[input](context)
