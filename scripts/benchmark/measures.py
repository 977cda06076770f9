"""The measures other than the six workloads, by the names that `--only` takes."""

from collections.abc import Callable, Iterator

from .chats import client, langgraph, mlflow, openai
from .conversations import erasure, session_streams, sessions
from .crowds import caps, delayed_runs
from .culprits import culprits
from .durable_calls import fan_out, steps
from .figures import Figure
from .growth import backlog, history, replicas
from .latency import latency
from .pressure import pressure
from .protocols import protocols
from .recovery import active, kill
from .replay import replay
from .rig import Rig
from .searching import search
from .snapshot import snapshot
from .streams import idle, no_wait
from .waking import waiting, wake

MEASURES: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "kill": kill,
    "idle": idle,
    "active": active,
    "no-wait": no_wait,
    "history": history,
    "backlog": backlog,
    "replicas": replicas,
    "replay": replay,
    "pressure": pressure,
    "culprits": culprits,
    "snapshot": snapshot,
    "latency": latency,
    "steps": steps,
    "fan-out": fan_out,
    "wake": wake,
    "waiting": waiting,
    "caps": caps,
    "delayed": delayed_runs,
    "sessions": sessions,
    "session-streams": session_streams,
    "erasure": erasure,
    "search": search,
    "langgraph": langgraph,
    "openai": openai,
    "mlflow": mlflow,
    "client": client,
    "protocols": protocols,
}
