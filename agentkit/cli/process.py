"""What each process of `agentkit serve` does before it serves. uvicorn calls this in every worker that it starts."""

import gc
import os
from typing import Any

from uvicorn.importer import import_from_string

APP_VARIABLE = "_AGENTKIT_APP"
FACTORY = f"{__name__}:application"


def application() -> Any:
    app = import_from_string(os.environ[APP_VARIABLE])
    # At its default pace the collector takes an eighth of a busy server's time, mostly to revisit what was imported.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    return app
