"""What each process of `agentkit serve` does before it serves. uvicorn calls this in every worker that it starts."""

import gc
import os
import sys
from multiprocessing import reduction
from typing import Any

from uvicorn.importer import import_from_string

from agentkit.telemetry import logs

APP_VARIABLE = "_AGENTKIT_APP"
_FACTORY = f"{__name__}:application"


def factory_for(workers: int) -> str:
    """What uvicorn is to run."""
    return _FACTORY if workers == 1 or sys.platform == "win32" else _SharingFactory(_FACTORY)


def application() -> Any:
    app = import_from_string(os.environ[APP_VARIABLE])
    logs.print_by_default()
    # At its default pace the collector takes an eighth of a busy server's time, mostly to revisit what was imported.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    return app


class _SharingFactory(str):
    """The import string, which uvicorn pickles for each worker. Nothing else can hand a worker an open file."""

    def __init__(self, _: str) -> None:
        from agentkit.telemetry.metrics import sharing  # Windows has no fcntl

        self._memory = sharing.create_memory()

    def __reduce__(self) -> tuple[Any, ...]:
        return _share_metrics, (reduction.DupFd(self._memory.fileno()),)


def _share_metrics(descriptor: Any) -> str:
    from agentkit.telemetry.metrics import sharing

    sharing.use_memory(descriptor.detach())
    return _FACTORY
