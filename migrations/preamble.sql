-- Opens each transaction of a migration: checks the server, creates the schema if it is missing, and makes it
-- the place where unqualified names go. All of this ends with the transaction.

-- Whoever waited for the lock must see what its holder committed.
set transaction isolation level read committed;
set local client_encoding = 'UTF8';
set local standard_conforming_strings = on;
set local client_min_messages = warning;
set local statement_timeout = 0;
set local agentkit.schema = :'schema';

do $$
declare
    target text := current_setting('agentkit.schema');
    owner text;
begin
    if current_setting('server_version_num')::int < 150000 then
        raise 'AgentKit needs Postgres 15 or later, and this server is %.', current_setting('server_version');
    end if;
    if current_setting('server_encoding') <> 'UTF8' then
        raise 'AgentKit needs a UTF8 database, and "%" is %. Create one with: createdb -E UTF8 -T template0 NAME',
            current_database(), current_setting('server_encoding');
    end if;

    perform pg_advisory_xact_lock(hashtextextended('agentkit migrate ' || target, 0));

    -- CREATE SCHEMA IF NOT EXISTS would need the CREATE privilege even when the schema is there.
    if not exists (select from pg_namespace where nspname = target) then
        if not has_database_privilege(current_database(), 'create') then
            raise insufficient_privilege using
                message = format('the role %I may not create the schema %I', current_user, target),
                hint = format(
                    'Have an administrator run GRANT CREATE ON DATABASE %I TO %I, or %s.',
                    current_database(), current_user,
                    (select string_agg(format('CREATE SCHEMA %I AUTHORIZATION %I', name, current_user), '; ')
                     from unnest(array[target, case when target !~ '_memory$' then target || '_memory' end]) name
                     where name is not null));
        end if;
        execute format('create schema %I', target);
    end if;

    -- A search path skips a schema that the role may not use, and the tables would then be made in pg_temp.
    if not has_schema_privilege(target, 'usage') then
        raise insufficient_privilege using message = format('the role %I may not use the schema %I', current_user, target);
    end if;
    execute format('set local search_path = %I, pg_temp', target);

    -- What is new must belong to the role that owns the rest, or that role's servers could not use it.
    select pg_get_userbyid(relowner) into owner from pg_class where oid = to_regclass('_alembic_version');
    if owner <> current_user then
        execute format('set local role %I', owner);
    end if;
end $$;

-- Everybody else queues behind a statement that waits for a table. So it gives up sooner than the engine's calls do,
-- which wait 100 ms. `migrate` tries again, and now and then asks for a longer wait.
do $$
begin
    perform set_config('lock_timeout', coalesce(nullif(current_setting('agentkit.lock_wait', true), ''), '50ms'), true);
end $$;
