-- What every entry point runs with. The functions that it calls inherit these settings.
--
-- A plan is cached for the life of a connection, and often made while the tables are empty. So the planner is left
-- one kind of plan, index lookups in nested loops, which is right at any size. For the same reason, a query that
-- should not be led to a partial index by its state compares state::text.
-- work_mem is raised so that a large payload does not go through a temporary file at each step of a query.
do $$
declare
    v_function regprocedure;
    v_name text;
    v_only_reads boolean;
    v_public text[] := array['cancel', 'erase', 'purge', 'signal', 'submit'];
    v_entry_points text[] := array[
        'accept_invocations', 'admit_submitted', 'append_events', 'apply_cancel_requests', 'attempts_claimed',
        'cancel_invocations', 'claim_invocations', 'count_queued', 'fail_interrupted', 'fail_overdue',
        'find_invocation', 'finish_attempts', 'free_stopped', 'read_events', 'read_invocation', 'read_progress',
        'read_step', 'record_heartbeat', 'release_stale', 'retire_worker', 'save_steps', 'send_probe',
        'supports_format', 'list_invocations', 'purge_finished', 'read_backlog', 'fail_stranded', 'spent_pins',
        'require_attempt', 'fail_unrecoverable', 'keys_matching', 'renew_worker', 'read_attempts_of',
        'release_strays', 'fail_crashing', 'store_writes', 'read_scratch', 'wake_waiting', 'accept_signals',
        'read_letter', 'read_letter_progress', 'read_journal', 'update_journals', 'read_offers', 'read_step_names',
        'read_steps', 'survey_schedules', 'fire_schedules', 'put_schedule', 'delete_schedule', 'read_schedules',
        'read_next_turns', 'read_session_progress', 'list_sessions', 'read_session', 'read_turns', 'delete_invocation',
        'delete_conversation', 'expire_sessions', 'drop_purged_sessions', 'erase_batch', 'catalogue_sessions',
        'read_recent_turns'
    ];
begin
    for v_function, v_name, v_only_reads in
        select oid, proname, provolatile = 's' from pg_proc
        where pronamespace = (select oid from pg_namespace where nspname = current_schema())
          and proname = any(v_entry_points || v_public)
    loop
        execute format(
            'alter function %s
                set search_path from current
                set standard_conforming_strings = on
                set timezone = ''UTC''
                set plan_cache_mode = force_generic_plan
                set work_mem = ''64MB''
                set jit = off
                set enable_seqscan = off
                set enable_bitmapscan = off
                set enable_hashjoin = off
                set enable_mergejoin = off
                set enable_material = off
                set enable_memoize = off',
            v_function
        );
        -- The engine retries what meets a lock. A user's transaction would be lost, so it keeps its own patience.
        -- Only a migration can be in a read's way, and only for a moment.
        if v_name <> all(v_public) then
            execute format(
                'alter function %s set lock_timeout = %L', v_function, case when v_only_reads then '5s' else '100ms' end
            );
        end if;
    end loop;
end $$;
