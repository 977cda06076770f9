-- Ending invocations, and moving their sessions on.


-- Removes rows from _queue and lets the next invocation of each session go: into the worker's slots if it offers
-- any and may start it, else to ready. Returns the attempts it started.
-- The caller holds the sessions' and the rows' locks, or those of lock_for_handover().
create or replace function vacate_queue(
    p_keys bigint[], p_worker text default null, p_token bigint default null, p_slots int default 0
) returns json
language plpgsql as $$
declare
    v_owners text[];
    v_sessions text[];
    v_positions bigint[];
    v_next bigint[];
    v_startable int;
begin
    with gone as (delete from _queue where key = any(p_keys) returning owner, session_id, position, state)
    select array_agg(owner), array_agg(session_id), array_agg(position) into v_owners, v_sessions, v_positions from gone
    where session_id is not null and is_head(state);
    if v_sessions is null then
        return '[]';
    end if;

    select coalesce(array_agg(f.key order by f.startable desc, f.priority desc, f.position), '{}'),
           count(*) filter (where f.startable)
    into v_next, v_startable
    from unnest(v_owners, v_sessions, v_positions) head (owner, session_id, position),
    lateral (
        select key, priority, position,
               -- As a subquery, it is called once, and only if there is a follower.
               p_slots > 0 and holder in ('', p_worker)
               and agent = any((select agents_started_at_once(p_worker))::text[])
               and (select true from _cancel_requests where key = q.key limit 1) is null as startable
        from _queue q
        where session_id = head.session_id and owner = head.owner and state = 'blocked'
          and position > head.position  -- true of every follower; it skips the index entries of past ones
        order by position
        limit 1
    ) f;
    p_slots := least(p_slots, v_startable);
    if cardinality(v_next) > p_slots then
        update _queue set state = 'ready' where key = any(v_next[p_slots + 1 :]);
        perform send_hint('ready');
    end if;
    return start_attempts(v_next[: p_slots], p_worker, p_token);
end $$;


-- Locks the rows of a session's head and of the turn behind it. Returns false, with neither locked, if there is no such
-- turn. With one, the session keeps a head whatever becomes of this one. So finishing can do without the session's
-- lock, and need not wait for the commit of each further turn that arrives.
-- Locks: the token, then rows.
create or replace function lock_for_handover(p_key bigint, p_token bigint) returns boolean
language plpgsql as $$
declare
    v_head record;
begin
    perform pg_advisory_xact_lock(p_token);
    select owner, session_id, position into v_head from _queue head
    where key = p_key and key < (  -- rows are locked in the order of their keys
        select key from _queue
        where session_id = head.session_id and owner = head.owner and state = 'blocked' and position > head.position
        order by position limit 1
    )
    for update;
    if not found then
        return false;
    end if;
    perform from _queue
    where session_id = v_head.session_id and owner = v_head.owner and state = 'blocked' and position > v_head.position
    order by position limit 1 for update;
    if not found then
        -- It is too late to take the session's lock. The worker sends the batch again, as it does after a lock.
        raise serialization_failure using message = 'the next turn ended while its row was being locked';
    end if;
    return true;
end $$;


-- Adds to p_claims the attempts that take over p_freed places under caps. Other workers are told of any that are left.
create or replace function refill_places(p_claims json, p_freed int, p_worker text, p_token bigint, p_slots int)
returns json
language plpgsql as $$
declare
    v_more json := case when p_slots > 0 then claim_invocations(p_worker, p_token, p_slots) else '[]' end;
begin
    if json_array_length(v_more) < p_freed then
        perform send_hint('ready');
    end if;
    return case when json_array_length(p_claims) = 0 then v_more else (p_claims::jsonb || v_more::jsonb)::json end;
end $$;


-- Reports that handlers have returned: [{key, attempt, outcome: {status, http_status, result, traceback}}].
-- An active attempt's outcome becomes the invocation's result, unless cancel() got there first. An attempt that was
-- stopped only gives up its session. Any other is refused. The status 'waiting' is no result: see suspend().
-- p_capped of the attempts had places under caps, which are given out again in the same commit.
-- Returns the results it stored and the attempts it started.
-- Locks: sessions, unless it hands one over, and the token; then rows, then caps.
create or replace function finish_attempts(
    p_endings jsonb, p_worker text, p_token bigint, p_slots int, p_capped int default null
) returns json
language plpgsql as $$
declare
    v_hands_over boolean := false;
    v_keys bigint[];
    v_hints text[];
    v_finished json;
    v_related bigint[];
    v_waiting int[];  -- places in p_endings
    v_now timestamptz;
    v_claims json;
begin
    -- A worker offers a slot with each attempt that is in a session, so others are spared the search for a follower.
    if p_slots > 0 and jsonb_array_length(p_endings) = 1 then
        v_hands_over := lock_for_handover((p_endings #> '{0,key}')::bigint, p_token);
    end if;
    if not v_hands_over then
        perform lock_sessions(array(select key from jsonb_to_recordset(p_endings) as e (key bigint)), p_token);
    end if;
    v_now := clock_timestamp();

    -- Starting a query costs time for each of its steps and columns, and a lone call has nobody to share that with.
    with decided as materialized (
        select e.key, e.attempt, e.ordinality, q.worker, q.version, q.started_at, q.attempt_started_at, q.event_id,
               q.is_related, o.*
        from (
            select *, p_endings #>> array[(ordinality - 1)::text, 'outcome', 'status'] as outcome_status
            from rows from (jsonb_to_recordset(p_endings) as (key bigint, attempt int)) with ordinality
            order by key
        ) e,
        lateral (
            select state, attempt, worker, version, started_at, attempt_started_at, last_event_id + 1 as event_id,
                   parent is not null or has_children or has_webhook or (select has_on_finish from _agent) as is_related
            from _queue where key = e.key for update offset 0
        ) q,
        jsonb_to_record(case
            when q.state <> 'active' then '{}'
            when (select true from _cancel_requests where key = e.key limit 1)
            then '{"status": "cancelled", "http_status": 409}'
            else nullif(p_endings #> array[(e.ordinality - 1)::text, 'outcome'], 'null') - 'result'
        end) as o (status text, http_status int, traceback text, retry_after float8)
        where q.attempt = e.attempt and (q.state = 'stopping' or q.state = 'active' and e.outcome_status is not null)
    ), closed as (
        insert into _attempts (key, attempt, worker, started_at, finished_at, outcome, traceback, version)
        select key, attempt, worker, attempt_started_at, v_now,
               case when status <> 'waiting' then status when retry_after is null then 'suspended' else 'failed' end,
               traceback, version
        from decided where status is not null
    ), stored as (
        insert into _results (key, event_id, attempt, started_at, finished_at, status, http_status, result)
        select key, event_id, attempt, started_at, v_now, status, http_status,
               case when status <> 'cancelled' then payload(p_endings, ordinality, '{outcome,result}') end
        from decided where status <> 'waiting'
    )
    select array_agg(key) filter (where status is distinct from 'waiting'),
           array_agg(key || ':' || event_id) filter (where status <> 'waiting'),
           json_agg(json_build_object(
               'key', key, 'attempt', attempt, 'event_id', event_id, 'status', status, 'finished_at', v_now,
               'event_opening', (select opening from _final_events f where f.status = decided.status)
           )) filter (where status <> 'waiting'),
           array_agg(key) filter (where is_related and status <> 'waiting'),
           array_agg(ordinality - 1) filter (where status = 'waiting')
    into v_keys, v_hints, v_finished, v_related, v_waiting
    from decided;

    if v_waiting is not null then
        perform suspend((p_endings -> n -> 'key')::bigint, p_endings -> n -> 'outcome') from unnest(v_waiting) n;
    end if;
    if v_related is not null then
        perform after_results(v_related);
    end if;
    if v_hints is not null then
        perform send_hint('ended', p_worker, v_hints);
        if p_capped is null then  -- only format 1 leaves it out
            perform catalogue_interrupts(v_keys);
        end if;
    end if;
    v_claims := vacate_queue(v_keys, p_worker, p_token, p_slots);
    if p_capped > 0 then
        v_claims := refill_places(v_claims, p_capped, p_worker, p_token, p_slots - json_array_length(v_claims));
    end if;
    return json_build_object('finished', coalesce(v_finished, '[]'), 'claims', v_claims);
end $$;


-- Ends invocations from outside, whatever their state; those already ended stay as they are. A running handler's
-- session stays held until its worker reports back, or for 5 seconds. Returns how many it ended.
-- Locks: sessions, then rows.
create or replace function stop_invocations(p_keys bigint[], p_status text, p_http_status int, p_error json)
returns int
language plpgsql as $$
declare
    v_held bigint[];
    v_free bigint[];
    v_hints text[];
    v_any_ran boolean;
begin
    if cardinality(p_keys) = 0 then
        return 0;
    end if;
    perform lock_sessions(p_keys);

    with locked as materialized (
        select *, state = 'active' and session_id is not null as held
        from _queue where key = any(p_keys) order by key for update
    ), unfinished as (
        select * from locked where state <> 'stopping'
    ), closed as (
        insert into _attempts (key, attempt, worker, started_at, outcome, version)
        select key, attempt, worker, attempt_started_at, p_status, version from unfinished where state = 'active'
    ), stored as (
        insert into _results (key, event_id, attempt, started_at, status, http_status, result)
        select key, last_event_id + 1, attempt, started_at, p_status, p_http_status, p_error from unfinished
    ), listed as (
        -- A session whose only turn never got its place must be found too, when it has gone unused.
        insert into _sessions (owner, session_id, created_at, used_at)
        select owner, session_id, now(), now() from unfinished
        where session_id is not null and state::text in ('submitted', 'delayed')
        on conflict do nothing
    )
    select array_agg(key) filter (where held), array_agg(key) filter (where not held),
           array_agg(key || ':' || last_event_id + 1), bool_or(state = 'active')
    into v_held, v_free, v_hints, v_any_ran
    from unfinished;

    if v_hints is null then
        return 0;
    end if;
    perform after_results(v_held || v_free);
    update _queue set state = 'stopping', deadline = clock_timestamp() + interval '5 seconds', waiting_for = null
    where key = any(v_held);
    perform vacate_queue(v_free);
    perform send_hint('ended', '-', v_hints);
    if v_any_ran and exists (select from _workers, unnest(duties) duty where is_capped(duty)) then
        perform send_hint('ready');  -- a place may have come free
    end if;
    return cardinality(v_hints);
end $$;


create or replace function cancel_invocations(p_keys bigint[]) returns int
language plpgsql as $$
begin
    return stop_invocations(p_keys, 'cancelled', 409, null);
end $$;


create or replace function fail_invocations(p_keys bigint[], p_http_status int, p_code text, p_message text) returns int
language plpgsql as $$
begin
    return stop_invocations(p_keys, 'failed', p_http_status, json_build_object('code', p_code, 'message', p_message));
end $$;
