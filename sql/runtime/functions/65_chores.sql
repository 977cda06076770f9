-- Work that any worker does for all. Each function does one bounded round and returns how much it did.


-- Fails invocations that have run past their timeout.
-- Locks: sessions, then rows.
create or replace function fail_overdue(p_limit int) returns int
language plpgsql as $$
begin
    return fail_invocations(
        array(select key from _queue where deadline <= now() and state <> 'stopping' order by deadline limit p_limit),
        504, 'TIMEOUT', 'The invocation ran past its timeout.'
    );
end $$;


-- Frees the sessions of stopped handlers whose workers have not reported back in time.
-- Locks: sessions, then rows.
create or replace function free_stopped(p_limit int) returns int
language plpgsql as $$
declare
    v_keys bigint[] := array(
        select key from _queue where deadline <= now() and state::text = 'stopping' order by deadline limit p_limit
    );
begin
    if cardinality(v_keys) > 0 then
        perform lock_sessions(v_keys);
        perform vacate_queue(v_keys);
    end if;
    return cardinality(v_keys);
end $$;


-- Fails invocations that wait for another attempt, if this worker runs their agent and has no recover handler for it.
-- Locks: sessions, then rows.
create or replace function fail_unrecoverable(p_limit int, p_worker text default null) returns int
language plpgsql as $$
declare
    -- Only format 1 names no worker, and it calls this only if it cannot recover. A named one may have lost its row.
    v_agents text[] := array(select agent from unnest(duties_of(p_worker, p_worker is not null)) where not can_recover);
    v_keys bigint[] := array(
        select key from _queue where resume_at is not null and agent = any(v_agents) order by resume_at limit p_limit
    );
begin
    perform lock_sessions(v_keys);
    return fail_invocations(
        -- Look again under the lock: during a deploy, a worker that can recover may have claimed some.
        array(select key from _queue where key = any(v_keys) and state::text = 'ready' order by key for update),
        500, 'INTERRUPTED', 'The invocation was interrupted, and the agent has no recover handler.'
    );
end $$;


-- Gives invocations their places in the queue, in the order in which submit() stored them or their run_at came.
-- One that names no timeout gets the agent's here, because submit() may have run before any server had started.
-- One that cancel() has asked to stop is left to apply_cancel_requests(), and one whose session is being erased to
-- a later round.
-- Locks: sessions, then rows of _sessions, skipping any that are locked; then rows.
create or replace function admit_submitted(p_limit int) returns int
language plpgsql as $$
declare
    v_keys bigint[] := array(select key from _queue where state = 'submitted' order by position limit p_limit);
    v_row _queue;
    v_admitted _queue[] := '{}';
begin
    if cardinality(v_keys) = 0 then
        return 0;
    end if;
    perform lock_sessions(v_keys);
    v_keys := array(
        select unnest(keys)
        from (select owner, session_id, array_agg(key) as keys from _queue where key = any(v_keys) group by 1, 2) q
        where (select true from _sessions where session_id = q.session_id and owner = q.owner) is not distinct from
              (select true from _sessions where session_id = q.session_id and owner = q.owner for update skip locked)
    );
    for v_row in
        select * from (select * from _queue where key = any(v_keys) order by key for update) locked order by position
    loop
        continue when v_row.state <> 'submitted' or exists (select from _cancel_requests where key = v_row.key);
        update _queue
        set position = nextval('_serial'), timeout = coalesce(timeout, (select timeout from _agent)),
            state = (case when session_has_head(v_row.owner, v_row.session_id) then 'blocked' else 'ready' end)::_state
        where key = v_row.key
        returning * into v_row;
        if v_row.session_id is not null then
            update _invocations set position = v_row.position where key = v_row.key;
        end if;
        v_admitted := v_admitted || v_row;
    end loop;
    perform note_turns(v_admitted, '-');
    perform send_hint('ready');
    return cardinality(v_admitted);
end $$;


-- Carries out the requests that cancel() has committed, and returns how many invocations that has ended.
-- Locks: sessions, then rows, then the requests.
create or replace function apply_cancel_requests(p_limit int) returns int
language plpgsql as $$
declare
    v_keys bigint[] := array(select distinct key from _cancel_requests order by key limit p_limit);
    v_cancelled int := cancel_invocations(v_keys);
begin
    if cardinality(v_keys) > 0 then
        delete from _cancel_requests where key = any(v_keys);
    end if;
    return v_cancelled;
end $$;
