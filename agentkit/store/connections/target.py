"""Where connections go, and how they sign in there."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentkit.databricks.lakebase import Password, is_lakebase_host, require_direct_host, require_writable_host
from agentkit.databricks.passwords import shared_passwords
from agentkit.settings import Settings

# A failure to connect has no SQLSTATE, so its words are all there is to go by.
_REFUSED_LOGIN = re.compile(r"(?i)(FATAL|ERROR):.*\b(password|token|authentication|authorization)\b")
_STARTING = re.compile("refused|the database system is|closed the connection")
_LASTING = re.compile("resolve host|does not exist|permission denied|not support SSL|certificate|pg_hba|invalid")
_SECONDS_TO_START = 3.0
_SECONDS_TO_WAKE = 30.0


class Target:
    """`passwords` is None unless the password is Databricks's to give."""

    def __init__(self, settings: Settings) -> None:
        self._given: dict[str, Any] = conninfo_to_dict(settings.conninfo)
        # A service file wins over the variables, so they do not tell where such a string leads.
        known: dict[str, Any] = {**({} if "service" in self._given else _libpq_defaults()), **self._given}
        hosts = known.get("host", "").split(",")
        self.host: str = hosts[0]
        self.is_lakebase = all(map(is_lakebase_host, hosts))
        has_password = known.get("password") or known.get("passfile")
        if self.is_lakebase:
            (require_writable_host if has_password else require_direct_host)(self.host)

        mints = not has_password and (self.is_lakebase or settings.lakebase_endpoint)
        self.passwords = shared_passwords(self.host, settings.lakebase_endpoint, known.get("user")) if mints else None
        # libpq's default falls back to plain text. With the system's certificates its default is stricter than ours.
        by_default = "sslmode" not in self._given and known.get("sslmode", "prefer") == "prefer"
        if (mints or any(map(is_lakebase_host, hosts))) and by_default and known.get("sslrootcert") != "system":
            self._given["sslmode"] = "require"

    def parameters(self, password: Password | None) -> dict[str, Any]:
        return {**self._given, "password": password.value} if password else self._given

    def discard_if_refused(self, password: Password | None, error: psycopg.Error) -> bool:
        """Returns whether another password might get in."""
        if self.passwords and password and _REFUSED_LOGIN.search(str(error)):
            self.passwords.discard(password)
            return True
        return False

    def patience(self, error: psycopg.Error) -> float:
        """For how many seconds a failure to connect may go on before it is more than a database starting."""
        text = str(error)
        if not (self.is_lakebase or self.passwords):
            return _SECONDS_TO_START if _STARTING.search(text) else 0
        # What Lakebase says while it wakes is not documented, so only the failures known to last are ruled out.
        return 0 if _REFUSED_LOGIN.search(text) or _LASTING.search(text) else _SECONDS_TO_WAKE

    def cure(self, error: psycopg.Error) -> str:
        refused = _REFUSED_LOGIN.search(str(error))
        if refused and self.passwords:
            return (
                "The user in DATABASE_URL (or PGUSER) must be the e-mail address or client id that you are signed in "
                "to Databricks with, and must have a role in the database. --profile signs in as somebody else."
            )
        if refused and self.is_lakebase:
            return "An OAuth token lasts an hour. Leave the password out, and AgentKit mints tokens as it needs them."
        if self.passwords and not self.is_lakebase:
            return "Check DATABASE_URL. If it is not a Lakebase database, give its password or unset LAKEBASE_ENDPOINT."
        return "Check DATABASE_URL, and that Postgres is running."


def _libpq_defaults() -> dict[str, str]:
    """What the `PG*` variables say, and the service that they name."""
    options = psycopg.pq.Conninfo.get_defaults()
    return {option.keyword.decode(): os.fsdecode(option.val) for option in options if option.val}
