"""One figure of a server's /metrics."""

from prometheus_client.parser import text_string_to_metric_families


def gauge(server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return next(family.samples[0].value for family in families if family.name == f"agentkit_{name}")
