"""`GET /metrics`, for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass

from litestar import Response, Router, get
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from agentkit.api.access import require_operator
from agentkit.api.binding import invocations_of, process_of
from agentkit.api.openapi import Documented, operation
from agentkit.api.parsing import AnyRequest
from agentkit.store.agents import DEFAULT, AgentLoad
from agentkit.store.records import Backlog
from agentkit.telemetry.metrics import Metrics

_TEXT_FORMAT = "text/plain; version=0.0.4"
_AGENT_COLUMNS = {
    "workers": "Live workers that run the agent.",
    "active": "Attempts that count towards its cap.",
    "max_active": "Its cap.",
    "queued": "Its invocations that wait to start.",
    "waiting": "Its invocations in a lasting wait.",
}


@dataclass(frozen=True)
class _Scrape:
    metrics: Metrics
    backlog: Backlog | None

    def collect(self) -> Iterator[Metric]:
        yield from self.metrics.collect()
        backlog = self.backlog
        yield GaugeMetricFamily("agentkit_database_up", "Whether the queue could be read.", int(backlog is not None))
        if backlog:
            yield GaugeMetricFamily("agentkit_queued_invocations", "Invocations that wait to start.", backlog.queued)
            yield GaugeMetricFamily("agentkit_oldest_wait_seconds", "The longest such wait.", backlog.oldest_seconds)
            yield GaugeMetricFamily("agentkit_waiting_invocations", "Invocations in a lasting wait.", backlog.waiting)
            yield GaugeMetricFamily("agentkit_open_interrupts", "Unanswered questions.", backlog.interrupts)
            yield from (_by_agent(column, text, backlog.agents) for column, text in _AGENT_COLUMNS.items())


def _by_agent(column: str, text: str, agents: list[AgentLoad]) -> Metric:
    family = GaugeMetricFamily(f"agentkit_agent_{column}", text, labels=["agent"])
    for agent in agents:
        if (value := getattr(agent, column)) is not None:
            family.add_metric([agent.name or DEFAULT], value)
    return family


@get(
    "/metrics",
    operation_class=operation({200: Documented("Only for operators, once operator_token is set.", is_text=True)}),
    summary="Metrics in Prometheus's text format",
    media_type="text/plain",
)
async def scrape(request: AnyRequest) -> Response[str]:
    process = process_of(request)
    if invocations_of(request).settings.operator_token:
        require_operator(request.scope, "read the metrics")
    backlog = await process.read_backlog()
    return Response(generate_latest(_Scrape(process.metrics, backlog)).decode(), media_type=_TEXT_FORMAT)


router = Router("/", route_handlers=[scrape], tags=["Metrics"])
