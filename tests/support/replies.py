"""What a route of the stand-in workspace may answer, apart from JSON."""

from dataclasses import dataclass


class Refusal(Exception):
    """Raised by a route, and sent in the workspace's shape for errors."""

    def __init__(self, status, code, message):
        self.status, self.body = status, {"error_code": code, "message": message}


@dataclass
class Raw:
    """Returned by a route, and sent as it is."""

    status: int
    media_type: str
    content: bytes
