-- Taking invocations in.


-- Stores the requests whose ids are new, in order, and returns their rows in _queue. Those with nothing to wait for
-- start at once, as far as the slots go. The caller holds their sessions' locks.
create or replace function enqueue_requests(p_requests jsonb, p_worker text, p_token bigint, p_slots int)
returns _queue[]
language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
    v_rows _queue[];
begin
    with numbered as materialized (
        select nextval('_serial') as key, r.*
        from jsonb_to_recordset(p_requests)
            as r (id uuid, owner text, session_id text, input text, metadata jsonb, priority int, timeout float8)
    ), stored as (
        insert into _invocations (key, id, owner, session_id, input, metadata, priority, timeout)
        select key, id, owner, session_id, input::json, metadata, priority, timeout
        from numbered
        order by id, owner, key  -- or two batches with the same ids could wait for each other
        on conflict do nothing
        returning key, owner, session_id, priority, timeout
    ), placed as materialized (
        select *, session_id is null or (
            row_number() over (partition by session_id, owner order by key) = 1
            and not session_has_head(owner, session_id)
        ) as is_head
        from stored
    ), chosen as (
        select *, is_head and row_number() over (order by is_head desc, priority desc, key) <= p_slots as starts
        from placed
    ), queued as (
        insert into _queue as q (
            key, position, owner, session_id, priority, timeout, state, attempt, last_event_id,
            worker, claim_token, started_at, attempt_started_at, heartbeat_at, deadline
        )
        select key, key, owner, session_id, priority, timeout,
               (case when starts then 'active' when is_head then 'ready' else 'blocked' end)::_state,
               starts::int, starts::int,
               claim.worker, claim.token, claim.at, claim.at, claim.at, claim.at + make_interval(secs => timeout)
        from chosen
        left join (values (p_worker, p_token, v_now)) claim (worker, token, at) on starts
        returning q
    )
    select coalesce(array_agg(q), '{}') into v_rows from queued;
    return v_rows;
end $$;


-- Applies a request's on_busy to its session, and says whether the request may go on to be stored.
-- A repeat of a stored request is never refused, and interrupts nothing. The caller holds the session's lock.
create or replace function make_way(p_id uuid, p_owner text, p_session_id text, p_on_busy text) returns boolean
language plpgsql as $$
declare
    v_unfinished bigint[];
begin
    if p_on_busy = 'enqueue' or exists (select from _invocations where id = p_id and owner = p_owner) then
        return true;
    end if;
    v_unfinished := array(
        (select key from _queue
         where session_id = p_session_id and owner = p_owner and state in ('ready', 'active', 'stopping')
           and not exists (select from _results where _results.key = _queue.key)
         union all
         select key from _queue
         where session_id = p_session_id and owner = p_owner and state in ('submitted', 'blocked'))
        limit case when p_on_busy = 'reject' then 1 end
    );
    if p_on_busy = 'reject' then
        return cardinality(v_unfinished) = 0;
    end if;
    perform cancel_invocations(v_unfinished);
    return true;
end $$;


-- Stores a batch of requests, one invocation per id, each at the end of its session. With p_full, it stores none.
-- Returns the attempts it started, and a verdict per request: created, existing, conflict, busy or full.
-- Locks: sessions and the token; then, only to interrupt, rows.
create or replace function accept_invocations(
    p_requests jsonb, p_worker text, p_token bigint, p_slots int, p_full boolean
) returns json
language plpgsql as $$
declare
    v_rows _queue[] := '{}';
    v_keys bigint[];
    v_active _queue[];
    v_any_ready boolean;
    v_request jsonb;
begin
    perform take_locks(p_token || array(
        select session_lock(owner, session_id) from jsonb_to_recordset(p_requests) as r (owner text, session_id text)
    ));
    if work_is_waiting() then
        p_slots := 0;
    end if;

    if p_full then
        null;
    elsif not p_requests @? '$[*] ? (@.on_busy != "enqueue")' then
        v_rows := enqueue_requests(p_requests, p_worker, p_token, p_slots);
    else
        -- Each request must see what the one before it did. None starts here, as the next may interrupt it.
        for v_request in select jsonb_array_elements(p_requests) loop
            continue when not make_way(
                (v_request ->> 'id')::uuid, v_request ->> 'owner', v_request ->> 'session_id', v_request ->> 'on_busy'
            );
            v_rows := v_rows || enqueue_requests(jsonb_build_array(v_request), p_worker, p_token, 0);
        end loop;
    end if;

    select array_agg(key), coalesce(array_agg(q) filter (where state = 'active'), '{}'), bool_or(state = 'ready')
    into v_keys, v_active, v_any_ready
    from unnest(v_rows) q;
    if v_any_ready then
        perform send_hint('ready');
    end if;

    return json_build_object('claims', open_attempts(v_active), 'receipts', (
        select json_agg(json_build_object('key', stored.key, 'verdict', case
            when stored.key is null then case when r.on_busy = 'reject' and not p_full then 'busy' else 'full' end
            when not stored.same then 'conflict'
            when stored.key = any(v_keys) then 'created'
            else 'existing'
        end) order by r.ordinality)
        from rows from (
            jsonb_to_recordset(p_requests) as (id uuid, owner text, session_id text, input text, on_busy text)
        ) with ordinality r
        left join lateral (
            select key, repeats_request(i, r.input, r.session_id) as same
            from _invocations i where id = r.id and owner = r.owner limit 1
        ) stored on true
    ));
end $$;
