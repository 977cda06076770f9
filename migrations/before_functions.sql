-- Notes which functions exist and what options the views have, for after_functions.sql and after_views.sql.
set local check_function_bodies = off;
do $$
declare
    v_schema oid := (select oid from pg_namespace where nspname = current_schema());
begin
    perform set_config('agentkit.functions', coalesce(array_agg(oid), '{}')::text, true)
    from pg_proc where pronamespace = v_schema;
    perform set_config('agentkit.view_options', coalesce(json_object_agg(relname, reloptions), '{}')::text, true)
    from pg_class where relnamespace = v_schema and relkind = 'v' and reloptions is not null;
end $$;
