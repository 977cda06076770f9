-- What every entry point runs with, for the reasons given in the runtime schema's file of this name.
do $$
declare
    v_function regprocedure;
    v_only_reads boolean;
begin
    for v_function, v_only_reads in
        select oid, provolatile = 's' from pg_proc
        where pronamespace = (select oid from pg_namespace where nspname = current_schema()) and proname in (
            'apply_changes', 'open_turn', 'read_items', 'read_memories', 'read_format_1_thread',
            'delete_format_1_threads', 'require_unconverted', 'summarize_transcript', 'last_use_of', 'read_transcript',
            'list_interrupts', 'count_open_interrupts', 'list_memories', 'forget_session', 'forget_owner',
            'forget_memory', 'date_sessions', 'adopt_interrupts', 'read_additions', 'add_to_session', 'drop_additions',
            'reserve_additions', 'end_reservation', 'withdraw_interrupts'
        )
    loop
        execute format(
            'alter function %s
                set search_path from current set standard_conforming_strings = on set timezone = %L
                set client_min_messages = warning set lock_timeout = %L
                set plan_cache_mode = force_generic_plan set work_mem = %L set jit = off
                set enable_seqscan = off set enable_bitmapscan = off
                set enable_hashjoin = off set enable_mergejoin = off',
            v_function, 'UTC', case when v_only_reads then '5s' else '100ms' end, '64MB'
        );
    end loop;
end $$;
