-- Makes new functions private. Postgres takes one that has gained arguments for a second function, which would make
-- every call ambiguous. So the new one gets the grants of the old one, and the old one goes.
do $$
declare
    v_before oid[] := current_setting('agentkit.functions');
    v_new pg_proc;
    v_old pg_proc;
    v_grant record;
    v_name text;
begin
    for v_new in
        select * from pg_proc
        where pronamespace = (select oid from pg_namespace where nspname = current_schema())
          and oid <> all(v_before)
    loop
        execute format('revoke all on function %s from public', v_new.oid::regprocedure);
        for v_old in
            select * from pg_proc
            where pronamespace = v_new.pronamespace and proname = v_new.proname and oid = any(v_before)
              and starts_with(v_new.proargtypes::text || ' ', ltrim(proargtypes::text || ' '))
        loop
            for v_grant in select * from aclexplode(v_old.proacl) loop
                execute format(
                    'grant execute on function %s to %s %s', v_new.oid::regprocedure,
                    case v_grant.grantee when 0 then 'public' else v_grant.grantee::regrole::text end,
                    case when v_grant.is_grantable then 'with grant option' end
                );
            end loop;
            begin
                execute format('drop function %s', v_old.oid::regprocedure);
            exception when dependent_objects_still_exist then
                -- A user's view or function is bound to it. It stays under another name, and passes its calls on.
                v_name := format('_%s_with_%s_arguments', v_old.proname, v_old.pronargs);
                execute format('alter function %s rename to %I', v_old.oid::regprocedure, v_name);
                execute format(
                    'create or replace function %I(%s) returns %s language sql security definer '
                    'set search_path from current as %L',
                    v_name, pg_get_function_arguments(v_old.oid), pg_get_function_result(v_old.oid),
                    format('select %I(%s)', v_old.proname, array_to_string(
                        array(select '$' || n from generate_series(1, v_old.pronargs) n), ', '
                    ))
                );
            end;
        end loop;
    end loop;
end $$;
