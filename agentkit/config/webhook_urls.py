"""Which URLs a webhook may have. They are compared by their parts, as a browser would parse them."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from pydantic import AnyHttpUrl, ValidationError

_MAX_LENGTH = 2048


def parse_url(text: str) -> AnyHttpUrl:
    """Letter case, a default port, an international name and dot segments come out in their normal forms."""
    try:
        url = AnyHttpUrl(text.strip().partition("#")[0])
    except ValidationError as error:
        raise ValueError(f"must be an http or https URL: {error.errors()[0]['msg'].rpartition(', ')[2]}") from None
    if len(str(url)) > _MAX_LENGTH:
        raise ValueError(f"must have at most {_MAX_LENGTH} characters")
    if url.username or url.password:
        raise ValueError("must not have a user name or a password")
    # A receiver that decodes before it routes would take "..%2F" for a step up.
    if ".." in re.split(r"[/\\;]", unquote(unquote(url.path or ""))):
        raise ValueError("must not have an encoded .. in its path")
    return url


def allowed_url(text: str, prefixes: Iterable[AnyHttpUrl]) -> str:
    """The normal form, which is what is requested."""
    url = parse_url(text)
    if not any(_is_under(url, prefix) for prefix in prefixes):
        raise ValueError("is not under any prefix in the server's webhook_urls setting")
    return str(url)


def _is_under(url: AnyHttpUrl, prefix: AnyHttpUrl) -> bool:
    segments, required = _segments(url), _segments(prefix)
    same_origin = (url.scheme, url.host, url.port) == (prefix.scheme, prefix.host, prefix.port)
    return same_origin and segments[: len(required)] == required


def _segments(url: AnyHttpUrl) -> list[str]:
    return [unquote(segment) for segment in (url.path or "").rstrip("/").split("/")]
