"""Connection strings as people paste them."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agentkit.errors import SetupError

_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_QUOTED = re.compile(rf"[{_QUOTES}](.*)[{_QUOTES}]", re.DOTALL)


def read_conninfo(pasted: str) -> str:
    """The string for libpq. Refuses what that cannot read or would misread: its complaints quote the password."""
    text = _unquoted(re.sub(r"^(\$\s+)?psql\s+(-d\s+)?", "", _unquoted(pasted)))
    text = re.sub(r"(?i)^(jdbc:)?postgres(ql)?(\+\w+)?://", "postgresql://", text)
    # Unless a slash comes first, libpq takes the @ in ?user=me@example.com for the start of the host.
    text = re.sub(r"^postgresql://[^/?@:]*(:\d+)?(?=\?\w+=)", r"\g<0>/", text)
    # libpq ends the credentials at the first @, but a role that is an e-mail address has one of its own.
    text = re.sub(r"^postgresql://[^/?]*(?=@)", lambda match: match[0].replace("@", "%40"), text)
    try:
        parts = {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except (psycopg.Error, UnicodeError):
        parts = None
    if (
        parts is None
        or "@" in parts.get("host", "")[1:]
        or not re.fullmatch(r"[\d,]*", parts.get("port", ""))
        or re.match(r"postgresql://[^/@]*/[^?]*@", text)
    ):
        raise SetupError(
            "The database URL is malformed. Write it as postgresql://user:password@host:5432/database, with "
            "special characters in the password percent-encoded (/ as %2F, % as %25), or as key=value pairs."
        )
    # A snippet written for a shell leaves the password to a variable, where libpq looks by itself.
    if parts.pop("password", None) in ("$PGPASSWORD", "${PGPASSWORD}"):
        return make_conninfo(**parts)
    return text


def _unquoted(text: str) -> str:
    quoted = _QUOTED.fullmatch(text.strip())
    return (quoted[1] if quoted else text).strip()
