-- Starting attempts.


-- The holders whose invocations a worker may start now: '' for those that any worker may, its own id for those pinned
-- to it, and a group of suspects.
create or replace function holders_open_to(p_worker text, p_duties _duty[]) returns text[]
language plpgsql stable as $$
declare
    v_trial text;
begin
    if not may_start_any(p_worker) then
        return array(select p_worker from _agent where format_of(p_worker) >= oldest_format);
    end if;
    v_trial := coalesce(trial_on(p_worker), next_trial(p_worker, p_duties));
    return array_remove(array[p_worker, v_trial, case when v_trial ^@ '!' then null else '' end], null);
end $$;


create or replace function is_offered_steering(p_owner text, p_session_id text) returns boolean
language plpgsql stable as $$
begin
    return exists (select from offers_to(p_owner, p_session_id));
end $$;


-- Has Postgres hang up on a worker that does not take a large reply, which undoes the call and frees its locks.
create or replace function limit_stall(p_reply_bytes int) returns void
language plpgsql as $$
begin
    if p_reply_bytes > 8192 then
        perform set_config('tcp_user_timeout', '4s', true);
    end if;
end $$;


-- What a worker needs to run these attempts. Only a small input comes along: locks are held until the reply is
-- sent, and a large reply would wait on a worker that has stopped reading. Unless they have queued, nobody has had
-- the time to steer them.
create or replace function describe_attempts(p_rows _queue[], p_have_queued boolean default true) returns json
language plpgsql as $$
declare
    v_claims json;
begin
    if cardinality(p_rows) = 0 then
        return '[]';
    end if;
    v_claims := (
        select json_agg(claim)
        from (
            select q.key, q.agent, q.session_id, q.attempt, q.started_at, q.pin, q.subject, i.*,
                   -- Format 1 cannot read any other reason.
                   replace(q.recovery_reason, 'retry', 'crash') as recovery_reason,
                   q.recovery_reason is not distinct from 'retry' as follows_failure,
                   q.failures, q.last_suspended, q.depth, q.started_version,
                   case when p_have_queued and q.session_id is not null then is_offered_steering(q.owner, q.session_id)
                        else false end as has_offers,
                   q.last_event_id as event_id, started_event(q.attempt, q.last_suspended, q.recovery_reason),
                   q.holder ^@ '!' as runs_alone,
                   extract(epoch from q.deadline - clock_timestamp())::float8 as seconds_left
            from unnest(p_rows) q,
            lateral (
                select id, owner, created_at, metadata, parent_id, retry_of, origin, run_at, trace, by_operator,
                       case when is_small(input) then input::text end as input
                from _invocations where key = q.key limit 1
            ) i
            order by q.priority desc, q.position
        ) claim
    );
    perform limit_stall(pg_column_size(v_claims));  -- a full batch can be large all the same
    return v_claims;
end $$;


-- Writes run.started for rows that have just become active.
create or replace function record_starts(p_rows _queue[]) returns void
language plpgsql as $$
begin
    insert into _events (key, id, attempt, type, data, bytes)
    select key, last_event_id, attempt, 'run.started', event::json, length(event)
    from unnest(p_rows), lateral (select started_event(attempt, last_suspended, recovery_reason)) s (event);
end $$;


-- Starts the next attempt of invocations that the caller has chosen and holds locked.
create or replace function start_attempts(p_keys bigint[], p_worker text, p_token bigint) returns json
language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
    v_version text;
    v_rows _queue[];
    v_hints text[];
begin
    if cardinality(p_keys) = 0 then
        return '[]';
    end if;
    v_version := (select version from _workers where id = p_worker);
    with started as (
        update _queue q
        set state = 'active', attempt = attempt + 1, last_event_id = last_event_id + 1, last_change = 0,
            worker = p_worker, claim_token = p_token, resume_at = null, trial_ends_at = v_now + trial,
            attempt_started_at = v_now, heartbeat_at = v_now, started_at = coalesce(started_at, v_now),
            deadline = coalesce(deadline, deadline_after(v_now, timeout)), wake_at = null, version = v_version,
            started_version = case when attempt = 0 then v_version else started_version end, wants_place = false
        where key = any(p_keys)
        returning q, key || ':' || last_event_id as hint
    )
    select array_agg(q), array_agg(hint) into v_rows, v_hints from started;

    perform send_hint('events', p_worker, v_hints);
    perform record_starts(v_rows);
    return describe_attempts(v_rows);
end $$;


-- Starts up to p_slots ready invocations of the worker's agents, by priority and then age, and within their caps. For an
-- agent with no recover handler, it takes only those that need none. One that cancel() has asked to stop is left to
-- apply_cancel_requests(). Unless their agent is capped, those pinned to other workers are not even read.
-- Locks: the token, then caps and rows, skipping any that are locked.
create or replace function claim_invocations(p_worker text, p_token bigint, p_slots int, p_can_recover boolean default null)
returns json
language plpgsql as $$
declare
    v_duties _duty[] := duties_of(p_worker, p_can_recover);
    v_holders text[];
    v_duty _duty;
    v_uncapped _duty[];
    v_in_turn _queue[] := '{}';
    v_keys bigint[];
    v_claims json;
begin
    perform pg_advisory_xact_lock(p_token);
    v_holders := holders_open_to(p_worker, v_duties);
    foreach v_duty in array v_duties loop
        if is_capped(v_duty) then
            v_in_turn := v_in_turn || lock_next_under_cap(v_duty, v_holders, p_slots + 1);
        else
            v_uncapped := v_uncapped || v_duty;
        end if;
    end loop;
    v_keys := array(
        select key from (
            select first.*, 0 as turn
            from unnest(v_uncapped) duty, unnest(v_holders) allowed,
            lateral (
                select key, priority, position from _queue q
                where state = 'ready' and holder = allowed and agent = duty.agent
                  and (resume_at is null or resume_at <= now() and duty.can_recover)
                  and (deadline is null or deadline > now())
                  and (select true from _cancel_requests where key = q.key limit 1) is null
                order by priority desc, position
                limit p_slots
                for update skip locked
            ) first
            union all
            -- None counts as older than those whose turns come before its own.
            select key, priority, max(position) over (partition by agent, priority order by ordinality), ordinality
            from unnest(v_in_turn) with ordinality
        ) candidate
        order by priority desc, position, turn
    );
    if cardinality(v_keys) > p_slots then
        perform send_hint('ready');  -- another worker may have skipped the rows that this call locked but leaves
    end if;
    v_claims := start_attempts(v_keys[: p_slots], p_worker, p_token);
    if cardinality(v_in_turn) > 0 then
        perform record_turns(v_in_turn, v_keys[: p_slots]);
    end if;
    return v_claims;
end $$;


-- The attempts that a call started, for a worker that never got that call's reply.
-- Locks: the token, so that a call which is still running ends first.
create or replace function attempts_claimed(p_worker text, p_token bigint) returns json
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(p_token);
    return describe_attempts(
        array(select q from _queue q where state = 'active' and worker = p_worker and claim_token = p_token)
    );
end $$;
