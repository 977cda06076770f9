-- Format 1's reads gave up on a lock after 100 ms, which a server of that format answers with 503.
do $$
declare
    v_function regprocedure;
begin
    for v_function in
        select oid from pg_proc
        where pronamespace = (select oid from pg_namespace where nspname = current_schema())
          and 'lock_timeout=100ms' = any(proconfig) and (provolatile = 's' or proname = 'read_backlog')
    loop
        execute format('alter function %s set lock_timeout = %L', v_function, '5s');
    end loop;
end $$;
