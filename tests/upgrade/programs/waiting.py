"""A program that either version can serve, but whose handler only today's can run."""

from probes import show_package

import agentkit

retry = {"retry": agentkit.Retry(delay=3600, max_delay=3600)} if hasattr(agentkit, "Retry") else {}
app = agentkit.DurableAgentServer(**retry)
show_package(app)


@app.recover
@app.invoke
async def invoke(input, context):
    if input == "fail":
        raise ConnectionError
    if input == "wait":
        child = await context.spawn("child", "hi")
        return [await child.result(), await context.wait_for("go"), await context.steering()]
    return input
