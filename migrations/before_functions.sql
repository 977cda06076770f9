-- Notes which functions exist, so that after_functions.sql can tell which are new.
set local check_function_bodies = off;
do $$
begin
    perform set_config('agentkit.functions', coalesce(array_agg(oid), '{}')::text, true)
    from pg_proc where pronamespace = (select oid from pg_namespace where nspname = current_schema());
end $$;
