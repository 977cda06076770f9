"""Checks of the agent's two schemas: what the role may do in them, and whether they suit this code."""

import psycopg
from psycopg import sql

from agentkit.doctor.checks import Caution
from agentkit.doctor.reader import Reader
from agentkit.errors import SetupError
from agentkit.store.migrations.schema import Schema, read_installed, require_usable

_NAMED = 3

_SCHEMA = """
    select has_schema_privilege(oid, 'create'), nspowner::regrole::text from pg_namespace where nspname = %s
"""
_OTHER_OWNER_OF_TABLES = """
    select relowner::regrole::text from pg_class where oid = to_regclass(%s) and not pg_has_role(relowner, 'member')
"""
# Servers use what is private, which starts with an underscore. An identity column needs no right to its sequence.
_OUT_OF_REACH = """
    select relname from pg_class c join pg_namespace n on n.oid = relnamespace
    where nspname = %(schema)s and relname ~ '^_' and relname <> '_alembic_version' and not case relkind
        when 'r' then (
            select bool_and(has_table_privilege(c.oid, privilege))
            from unnest('{select,insert,update,delete}'::text[]) privilege
        )
        when 'v' then has_table_privilege(c.oid, 'select')
        when 'S' then has_sequence_privilege(c.oid, 'usage') or exists (
            select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'i'
        )
        else true
    end
    union
    select proname from pg_proc p join pg_namespace n on n.oid = pronamespace
    where nspname = %(schema)s and not has_function_privilege(p.oid, 'execute')
    order by 1
"""
_GRANTS = (
    "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}; "
    "GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}; "
    "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} TO {role};"
)


def grants(reader: Reader, schema: Schema) -> str:
    """Reads the catalogue, where trying each right would mean writing."""
    with reader.reading() as db:
        names = "select quote_ident(current_user), quote_ident(%s), quote_ident(current_database())"
        [(role, name, database)] = db.execute(names, [schema.name]).fetchall()
        found = db.execute(_SCHEMA, [schema.name]).fetchone()
        if found is None:
            if db.execute("select has_database_privilege(current_database(), 'create')").fetchone() == (True,):
                return f'The role may create "{schema.name}"'
            raise SetupError(
                f"The role {role} may not create the schema {name}. Have an administrator run "
                f"GRANT CREATE ON DATABASE {database} TO {role}, or CREATE SCHEMA {name} AUTHORIZATION {role}."
            )
        may_create, owner = found
        # Postgres refuses this to a role that may not use the schema, and the reader explains why.
        if db.execute("select to_regclass(%s)", [_table(schema, schema.format_table)]).fetchone() == (None,):
            if may_create:
                return f'The role may create tables in "{schema.name}"'
            raise SetupError(
                f"The role {role} may not create tables in the schema {name}. "
                f"Have {owner} run GRANT CREATE ON SCHEMA {name} TO {role}."
            )
        lacking = [each for (each,) in db.execute(_OUT_OF_REACH, {"schema": schema.name})]
    if lacking:
        more = f" and {len(lacking) - _NAMED} more" * (len(lacking) > _NAMED)
        raise SetupError(
            f"The role {role} lacks rights to {', '.join(lacking[:_NAMED])}{more} in the schema {name}. "
            f"Have {owner} run: {_GRANTS.format(schema=name, role=role)}"
        )
    return f'The role may use all of "{schema.name}"'


def state(reader: Reader, schema: Schema) -> str:
    with reader.reading() as db:
        installed = read_installed(db, schema)
        try:
            require_usable(db, schema)
        except SetupError as error:
            raise SetupError(f"{error}{_who_may_migrate(db, schema)}") from None
    if installed and installed.format > schema.format:
        raise Caution(
            f'A newer AgentKit has migrated "{schema.name}" to format {installed.format}. This one has format '
            f"{schema.format} and can still use it. Upgrade AgentKit."
        )
    return f'"{schema.name}" is up to date'


def agent_name(reader: Reader) -> str:
    settings = reader.settings
    with reader.reading() as db:
        query = sql.SQL("select name from {}").format(sql.Identifier(settings.schema_name, "_agent"))
        [(name,)] = db.execute(query).fetchall()
    if name is None:
        return "No agent has used the schema yet"
    if name != settings.name:
        # The application is not loaded, and may give its name in code.
        raise Caution(
            f'The schema "{settings.schema_name}" belongs to the agent "{name}", so a server named "{settings.name}" '
            f'will not start. Unless your code names it "{name}", give this agent a schema of its own with '
            f'AGENTKIT_SCHEMA, or set AGENTKIT_NAME to "{name}".'
        )
    return f'The schema belongs to "{name}"'


def _who_may_migrate(db: psycopg.Connection, schema: Schema) -> str:
    found = db.execute(_OTHER_OWNER_OF_TABLES, [_table(schema, "_alembic_version")]).fetchone()
    return f" Do that as the role {found[0]}, which owns the tables." if found else ""


def _table(schema: Schema, name: str) -> str:
    return sql.Identifier(schema.name, name).as_string()
