-- Storing requests, each at the end of its session.


-- Stores a request if its id is new, and returns its row in _queue, or none. It starts at once if it has a slot and
-- nothing to wait for. The caller holds its session's lock.
create or replace function enqueue_request(p_request jsonb, p_worker text, p_token bigint, p_has_slot boolean)
returns _queue[]
language plpgsql as $$
declare
    v_owner text := p_request ->> 'owner';
    v_session_id text := p_request ->> 'session_id';
    v_priority int := p_request -> 'priority';
    v_timeout float8 := p_request ->> 'timeout';
    v_run_at timestamptz := p_request ->> 'run_at';
    v_waits jsonb := waits_until(v_run_at);
    v_is_head boolean := v_session_id is null or not session_has_head(v_owner, v_session_id);
    v_agent text := coalesce(p_request ->> 'agent', '');
    v_starts boolean := v_is_head and p_has_slot and v_waits is null and v_agent = any(agents_started_at_once(p_worker));
    v_at timestamptz := case when v_starts then clock_timestamp() end;
    v_version text;
    v_key bigint;
    v_rows _queue[];
begin
    insert into _invocations (
        key, id, owner, session_id, input, metadata, priority, timeout, parent_id, retry_of, origin,
        agent, run_at, webhook, trace, by_operator, subject, position
    )
    values (
        nextval('_serial'), (p_request ->> 'id')::uuid, v_owner, v_session_id, (p_request ->> 'input')::json,
        p_request -> 'metadata', v_priority, v_timeout,
        (p_request ->> 'parent_id')::uuid, (p_request ->> 'retry_of')::uuid, p_request -> 'origin',
        p_request ->> 'agent', v_run_at, p_request ->> 'webhook', p_request -> 'trace', p_request ? 'by_operator',
        (p_request -> 'subject')::bigint, case when v_waits is not null and v_session_id is not null then 0 end
    )
    on conflict do nothing
    returning key, (select version from _workers where id = p_worker and v_starts) into v_key, v_version;
    if not found then
        return '{}';
    end if;
    insert into _queue as q (
        key, position, owner, session_id, priority, timeout, holder, pin, state, attempt, last_event_id,
        worker, claim_token, started_at, attempt_started_at, heartbeat_at, deadline,
        version, started_version, steers, parent, depth, is_detached, agent, has_webhook, subject, waiting_for, wake_at
    )
    values (
        v_key, v_key, coalesce(p_request ->> 'receiver', v_owner), v_session_id, v_priority, v_timeout,
        coalesce(p_request ->> 'holder', ''), (p_request ->> 'pin')::bigint,
        case when v_starts then 'active'::_state when v_waits is not null then 'delayed'
             when v_is_head then 'ready' else 'blocked' end,
        v_starts::int, v_starts::int, case when v_starts then p_worker end, case when v_starts then p_token end,
        v_at, v_at, v_at, deadline_after(v_at, v_timeout),
        v_version, v_version, p_request ->> 'on_busy' = 'steer' and not v_is_head,
        (p_request -> 'parent')::bigint, coalesce((p_request -> 'depth')::int, 0), p_request @> '{"is_detached": true}',
        v_agent, p_request ? 'webhook', (p_request -> 'subject')::bigint,
        v_waits, case when v_waits is not null then v_run_at end
    )
    returning array[q] into v_rows;
    return v_rows;
end $$;


-- The same for a batch without a run_at, in order and as far as the slots go. It is slower to set up, and quicker for
-- each request.
create or replace function enqueue_requests(p_requests jsonb, p_worker text, p_token bigint, p_slots int)
returns _queue[]
language plpgsql as $$
declare
    v_agents text[] := case when p_slots > 0 then agents_started_at_once(p_worker) else '{}' end;
    v_now timestamptz := clock_timestamp();
    v_version text := version from _workers where id = p_worker;
    v_rows _queue[];
begin
    with numbered as materialized (
        select nextval('_serial') as key, r.*
        from rows from (
            jsonb_to_recordset(p_requests) as (
                id uuid, owner text, session_id text, metadata jsonb, priority int, timeout float8,
                holder text, pin bigint, on_busy text, parent bigint, parent_id uuid, depth int, is_detached boolean,
                agent text, webhook text, trace jsonb, by_operator boolean
            )
        ) with ordinality r
    ), stored as (
        insert into _invocations (
            key, id, owner, session_id, input, metadata, priority, timeout, parent_id, agent, webhook, trace, by_operator
        )
        select key, id, owner, session_id, payload(p_requests, ordinality, '{input}'), metadata, priority, timeout,
               parent_id, agent, webhook, trace, by_operator is true
        from (select * from numbered order by id, owner, key) sorted  -- or batches with the same ids could deadlock
        on conflict do nothing
        returning key
    ), placed as materialized (
        select *, session_id is null or (
            row_number() over (partition by session_id, owner order by key) = 1
            -- As session_has_head(), which would set up a query of its own for each row.
            and (select true from _queue where session_id = n.session_id and owner = n.owner and is_head(state)) is null
        ) as is_head
        from numbered n where key = any(array(select key from stored))
    ), chosen as (
        select *, may_start and row_number() over (order by may_start desc, priority desc, key) <= p_slots as starts
        from placed, lateral (select is_head and coalesce(agent, '') = any(v_agents)) s (may_start)
    ), queued as (
        insert into _queue as q (
            key, position, owner, session_id, priority, timeout, holder, pin, state, attempt, last_event_id,
            worker, claim_token, started_at, attempt_started_at, heartbeat_at, deadline,
            version, started_version, steers, parent, depth, is_detached, agent, has_webhook
        )
        select key, key, owner, session_id, priority, timeout, coalesce(holder, ''), pin,
               (case when starts then 'active' when is_head then 'ready' else 'blocked' end)::_state,
               starts::int, starts::int,
               claim.worker, claim.token, claim.at, claim.at, claim.at, deadline_after(claim.at, timeout),
               claim.version, claim.version, on_busy = 'steer' and not is_head,
               parent, coalesce(depth, 0), is_detached is true, coalesce(agent, ''), webhook is not null
        from chosen
        left join (values (p_worker, p_token, v_now, v_version)) claim (worker, token, at, version) on starts
        returning q
    )
    select coalesce(array_agg(q order by (q).key), '{}') into v_rows from queued;
    return v_rows;
end $$;


-- The invocations of a session that have not ended: all of them, or at most p_limit.
create or replace function unfinished_in_session(p_owner text, p_session_id text, p_limit int default null)
returns bigint[]
language plpgsql as $$
begin
    return array(
        select key from _queue
        where session_id = p_session_id and owner = p_owner and is_head(state) and state <> 'stopping'
        union all
        select key from _queue
        where session_id = p_session_id and owner = p_owner and state in ('submitted', 'blocked')
        limit p_limit
    );
end $$;


-- Stores one request as its on_busy and retry_of say, without starting it. Gives its row if it is new, and how many
-- invocations it has cancelled. The caller holds the session's lock.
create or replace function enqueue_with_policy(p_request jsonb, out p_rows _queue[], out p_cancelled int)
language plpgsql as $$
declare
    v_owner text := p_request ->> 'owner';
    v_session_id text := p_request ->> 'session_id';
    v_retried bigint := p_request ->> 'retried_key';
begin
    p_rows := '{}';
    p_cancelled := 0;
    if p_request ->> 'on_busy' = 'reject' and unfinished_in_session(v_owner, v_session_id, 1) <> '{}' then
        return;
    end if;
    if v_retried is not null then
        perform from _results where key = v_retried for share;  -- keeps purge away
        if not found or why_not_resent(v_retried) is not null then
            return;
        end if;
        p_request := p_request || jsonb_build_object('origin', origin_of(v_retried)) || retried_notice(v_retried);
    end if;
    p_rows := enqueue_request(p_request, null, null, false);
    if v_retried is not null and cardinality(p_rows) > 0 then
        perform inherit((p_rows[1]).key, v_retried);
    end if;
    -- Only the insert can tell that the id is new, and a repeat or a conflict must interrupt nothing.
    if p_request ->> 'on_busy' = 'interrupt' and cardinality(p_rows) > 0 then
        p_cancelled := cancel_invocations(array_remove(unfinished_in_session(v_owner, v_session_id), (p_rows[1]).key));
    end if;
end $$;


-- Stores a batch one by one, so that each request sees what the one before it did. None starts here, as the next may
-- interrupt it. With p_full, or once an owner's number in p_room is used up, a request is stored only if it interrupts
-- or finds a slot. p_crowded are the owners who met a limit of their own. The caller holds the sessions' locks.
create or replace function enqueue_one_by_one(
    p_requests jsonb, p_worker text, p_idle int, p_full boolean, p_owner_limit int, p_room jsonb,
    out p_rows _queue[], out p_cancelled int, out p_crowded text[]
)
language plpgsql as $$
declare
    v_request jsonb;
    v_owner text;
    v_agent text;
    v_is_delayed boolean;
    v_is_busy boolean;
    v_kind text;
    v_unused jsonb := '{}';  -- slots, by the kind of request
    v_enqueued record;
begin
    p_rows := '{}';
    p_cancelled := 0;
    for v_request in select jsonb_array_elements(p_requests) loop
        v_owner := v_request ->> 'owner';
        v_agent := coalesce(v_request ->> 'agent', '');
        v_is_delayed := waits_until((v_request ->> 'run_at')::timestamptz) is not null;
        if v_is_delayed and p_owner_limit is not null and not has_room_for_delay(v_owner, p_owner_limit) then
            p_crowded := p_crowded || v_owner;
            continue;
        elsif p_full or p_room ? v_owner then
            v_is_busy := unfinished_in_session(v_owner, v_request ->> 'session_id', 1) <> '{}';
            v_kind := concat_ws(' ', v_agent, v_request ? 'pin', case when caps_each_owner(v_agent) then v_owner end);
            if not v_unused ? v_kind then
                v_unused[v_kind] := unused_slots(p_worker, p_idle, v_agent, v_owner, v_request ? 'pin');
            end if;
            if not v_is_busy and v_unused[v_kind]::int > 0 then
                v_unused[v_kind] := v_unused[v_kind]::int - 1;
            elsif not (v_is_busy and v_request ->> 'on_busy' = 'interrupt') then
                continue when p_full;
                if p_room[v_owner]::int <= 0 then
                    p_crowded := p_crowded || v_owner;
                    continue;
                end if;
                p_room[v_owner] := p_room[v_owner]::int - (not v_is_delayed)::int;
            end if;
        end if;
        v_enqueued := enqueue_with_policy(v_request);
        p_rows := p_rows || v_enqueued.p_rows;
        p_cancelled := p_cancelled + v_enqueued.p_cancelled;
    end loop;
end $$;
