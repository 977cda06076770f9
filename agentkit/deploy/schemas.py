"""A deployment's two schemas, and the role that owns them.

What the app's service principal owned, nobody could drop or hand on: a person is no superuser, has no say over that
principal's role, and the principal goes with its app. So a role without a login owns everything. Whoever deploys
creates it and is a member, and the app is a member that takes on the role in each of its connections.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from databricks.sdk import WorkspaceClient
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier

from agentkit.databricks.lakebase import mint_password
from agentkit.deploy.databases import LakebaseDatabase
from agentkit.deploy.names import schema_of
from agentkit.deploy.steps import wait_for
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect

# Lakebase's own schemas start with two underscores. Another deployment counts before it has any table.
_ANYTHING_ELSE = """
    select from pg_namespace n
    where nspname <> all(%s) and nspname !~ '^(pg_|__|information_schema$)' and (
        nspname ~ '^agentkit_' or exists (
            select from pg_class c
            where relnamespace = n.oid and relkind in ('r', 'p', 'm', 'v', 'f') and not exists (
                select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e'
            )
        )
    )
"""


def app_variables(name: str) -> dict[str, str]:
    """The rest of the address is in the `PG*` variables. `PGOPTIONS` would change the agent's own connections too."""
    role = schema_of(name)
    return {"AGENTKIT_SCHEMA": role, "AGENTKIT_DATABASE_URL": make_conninfo(options=f"-c role={role}")}


class Schemas:
    """Acts as `user`. Each method looks before it changes, so it needs no right for what is already done."""

    def __init__(self, client: WorkspaceClient, database: LakebaseDatabase, user: str, name: str) -> None:
        self._client, self._database, self._user = client, database, user
        self._role = self.runtime = schema_of(name)
        self.memory = Settings(schema=self.runtime).memory_schema

    def create(self) -> None:
        with self._transaction() as db:
            if not _has_role(db, self._role):
                _run(db, "create role {} nologin", self._role)
            for schema in (self.runtime, self.memory):
                owner = _owner(db, schema)
                if owner is None:
                    self._join(db)
                    _run(db, "create schema {} authorization {}", schema, self._role)
                elif owner != self._role:
                    raise SetupError(
                        f'The schema "{schema}" belongs to the role "{owner}", so AgentKit did not create it. '
                        "Rename the schema, or deploy under another name."
                    )

    def admit(self, principal: str) -> None:
        """Apps creates the principal's role when it attaches the database."""
        with self._transaction() as db:
            wait_for(f"the app's Postgres role {principal}", lambda: _has_role(db, principal))
            if not _any(db, "select where pg_has_role(%s, %s, 'member')", principal, self._role):
                _run(db, "grant {} to {}", self._role, principal)

    def existing(self) -> list[str]:
        with self._transaction() as db:
            return self._owned(db)

    def require_right_to_drop(self) -> None:
        with self._transaction() as db:
            if self._owned(db):
                self._join(db)
            db.rollback()

    def have_neighbours(self) -> bool:
        """Whether the database holds another deployment or anybody's tables."""
        with self._transaction() as db:
            return _any(db, _ANYTHING_ELSE, self._owned(db))

    def drop(self, *, memory: bool, principal: str | None) -> None:
        with self._transaction() as db:
            if not _has_role(db, self._role):
                return
            for schema in self._owned(db):
                if memory or schema == self.runtime:
                    self._join(db)
                    _run(db, "drop schema {} cascade", schema)
            # Tidiness only. The role may own something in another database, and only its admin may do either.
            leave_it = suppress(psycopg.errors.DependentObjectsStillExist, psycopg.errors.InsufficientPrivilege)
            if principal and _has_role(db, principal):
                with leave_it, db.transaction():
                    _run(db, "revoke {} from {}", self._role, principal)
            with leave_it, db.transaction():
                _run(db, "drop role {}", self._role)

    def _owned(self, db: psycopg.Connection) -> list[str]:
        return [schema for schema in (self.runtime, self.memory) if _owner(db, schema) == self._role]

    def _join(self, db: psycopg.Connection) -> None:
        # Creating a role gives the right to grant it, but not its privileges.
        if not _any(db, "select where pg_has_role(%s, 'usage')", self._role):
            _run(db, "grant {} to current_user", self._role)

    def _connect(self) -> psycopg.Connection:
        database = self._database
        # Without a password of its own, the connection would send a PGPASSWORD that is meant for another database.
        password = mint_password(self._client, database.endpoint)
        address = make_conninfo(
            host=database.host,
            dbname=database.postgres_name,
            user=self._user,
            password=password.value,
            sslmode="require",
        )
        try:
            return connect(Settings(database_url=address))
        except SetupError as error:  # its advice is about DATABASE_URL, which plays no part here
            reason = str(error.__context__ or error).partition("\n")[0]
            raise SetupError(
                f"Cannot connect to {database.name}: {reason}. {self._user} needs a Postgres role in that branch, "
                "and PGPORT, if it is set, must be Lakebase's."
            ) from None

    @contextmanager
    def _transaction(self) -> Iterator[psycopg.Connection]:
        try:
            with self._connect() as db:
                db.execute("set transaction isolation level read committed; set local lock_timeout = '60s'")
                yield db
        except psycopg.errors.InsufficientPrivilege as error:
            grant = SQL("GRANT {} TO {} WITH ADMIN OPTION").format(Identifier(self._role), Identifier(self._user))
            raise SetupError(
                f"Postgres refused: {error.diag.message_primary}. The first deploy needs CREATEROLE, and CREATE on "
                f"the database, as the project's owner has. After that, whoever deployed can run: {grant.as_string()}"
            ) from None


def _run(db: psycopg.Connection, statement: str, *names: str) -> None:
    db.execute(SQL(statement).format(*map(Identifier, names)))


def _any(db: psycopg.Connection, query: str, *values: object) -> bool:
    return db.execute(query, values).rowcount > 0


def _has_role(db: psycopg.Connection, role: str) -> bool:
    return _any(db, "select from pg_roles where rolname = %s", role)


def _owner(db: psycopg.Connection, schema: str) -> str | None:
    row = db.execute("select pg_get_userbyid(nspowner) from pg_namespace where nspname = %s", [schema]).fetchone()
    return row[0] if row else None
