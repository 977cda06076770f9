"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


def scrape(http, path="/metrics"):
    """Samples by name and label values, such as "takeovers_total crash"."""
    reply = http.get(path)
    assert reply.status_code == 200, reply.text
    return {
        " ".join([sample.name.removeprefix("agentkit_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }


def finished(*clients, path="/metrics"):
    """How many completed, failed and were cancelled, by the sum of these servers' counts."""
    scrapes = [scrape(http, path) for http in clients]
    statuses = ("completed", "failed", "cancelled")
    return [sum(samples[f"invocations_finished_total {status}"] for samples in scrapes) for status in statuses]
