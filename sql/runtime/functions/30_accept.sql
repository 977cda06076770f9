-- Taking invocations in.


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
    v_is_head boolean := v_session_id is null or not session_has_head(v_owner, v_session_id);
    v_starts boolean := v_is_head and p_has_slot;
    v_at timestamptz := case when v_starts then clock_timestamp() end;
    v_version text;
    v_key bigint;
    v_rows _queue[];
begin
    insert into _invocations (key, id, owner, session_id, input, metadata, priority, timeout, parent_id, retry_of, origin)
    values (
        nextval('_serial'), (p_request ->> 'id')::uuid, v_owner, v_session_id, (p_request ->> 'input')::json,
        p_request -> 'metadata', v_priority, v_timeout,
        (p_request ->> 'parent_id')::uuid, (p_request ->> 'retry_of')::uuid, p_request -> 'origin'
    )
    on conflict do nothing
    returning key, (select version from _workers where id = p_worker and v_starts) into v_key, v_version;
    if not found then
        return '{}';
    end if;
    insert into _queue as q (
        key, position, owner, session_id, priority, timeout, holder, pin, state, attempt, last_event_id,
        worker, claim_token, started_at, attempt_started_at, heartbeat_at, deadline,
        version, started_version, steers, parent, depth, is_detached
    )
    values (
        v_key, v_key, v_owner, v_session_id, v_priority, v_timeout,
        coalesce(p_request ->> 'holder', ''), (p_request ->> 'pin')::bigint,
        case when v_starts then 'active'::_state when v_is_head then 'ready' else 'blocked' end,
        v_starts::int, v_starts::int, case when v_starts then p_worker end, case when v_starts then p_token end,
        v_at, v_at, v_at, deadline_after(v_at, v_timeout),
        v_version, v_version, p_request ->> 'on_busy' = 'steer' and not v_is_head,
        (p_request -> 'parent')::bigint, coalesce((p_request -> 'depth')::int, 0), p_request @> '{"is_detached": true}'
    )
    returning array[q] into v_rows;
    return v_rows;
end $$;


-- The same for a batch, in order and as far as the slots go. It is slower to set up, and quicker for each request.
create or replace function enqueue_requests(p_requests jsonb, p_worker text, p_token bigint, p_slots int)
returns _queue[]
language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
    v_version text := version from _workers where id = p_worker;
    v_rows _queue[];
begin
    with numbered as materialized (
        select nextval('_serial') as key, r.*
        from rows from (
            jsonb_to_recordset(p_requests) as (
                id uuid, owner text, session_id text, metadata jsonb, priority int, timeout float8,
                holder text, pin bigint, on_busy text, parent bigint, parent_id uuid, depth int, is_detached boolean
            )
        ) with ordinality r
    ), stored as (
        insert into _invocations (key, id, owner, session_id, input, metadata, priority, timeout, parent_id)
        select key, id, owner, session_id, payload(p_requests, ordinality, '{input}'), metadata, priority, timeout,
               parent_id
        from (select * from numbered order by id, owner, key) sorted  -- or batches with the same ids could deadlock
        on conflict do nothing
        returning key
    ), placed as materialized (
        select *, session_id is null or (
            row_number() over (partition by session_id, owner order by key) = 1
            and not session_has_head(owner, session_id)
        ) as is_head
        from numbered where key = any(array(select key from stored))
    ), chosen as (
        select *, is_head and row_number() over (order by is_head desc, priority desc, key) <= p_slots as starts
        from placed
    ), queued as (
        insert into _queue as q (
            key, position, owner, session_id, priority, timeout, holder, pin, state, attempt, last_event_id,
            worker, claim_token, started_at, attempt_started_at, heartbeat_at, deadline,
            version, started_version, steers, parent, depth, is_detached
        )
        select key, key, owner, session_id, priority, timeout, coalesce(holder, ''), pin,
               (case when starts then 'active' when is_head then 'ready' else 'blocked' end)::_state,
               starts::int, starts::int,
               claim.worker, claim.token, claim.at, claim.at, claim.at, deadline_after(claim.at, timeout),
               claim.version, claim.version, on_busy = 'steer' and not is_head,
               parent, coalesce(depth, 0), is_detached is true
        from chosen
        left join (values (p_worker, p_token, v_now, v_version)) claim (worker, token, at, version) on starts
        returning q
    )
    select coalesce(array_agg(q), '{}') into v_rows from queued;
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
        if not found then
            return;
        end if;
        p_request := p_request || jsonb_build_object('origin', origin_of(v_retried));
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


-- How many free slots no ready invocation is about to take. Those of other workers are as of their last heartbeats.
create or replace function unused_slots(p_worker text, p_idle int) returns int
language plpgsql stable as $$
declare
    v_free int := least(1e9, p_idle + coalesce(sum(greatest(concurrency - active, 0)), 0)) from _workers
        where id <> p_worker and not draining and heartbeat_at > now() - stale_after and may_start_any(id);
begin
    return v_free - count(*) from (select from _queue where state = 'ready' and holder = '' limit v_free) taken;
end $$;


-- The size on disk comes first, because the length can be had only by unpacking.
create or replace function is_quick_to_compare(p_stored json) returns boolean
language sql stable as $$
    select case when pg_column_size(p_stored) <= 16384 then octet_length(p_stored::text) <= 65536 else false end
$$;


-- Says what became of each request of a batch, given the keys of the invocations that the batch created. Comparing
-- with a large stored input can take seconds, so unless p_thorough, such a repeat is only called costly.
create or replace function judge_requests(
    p_requests jsonb, p_created bigint[], p_full boolean, p_thorough boolean default true
) returns json
language plpgsql as $$
declare
    v_receipts json;
    v_purged boolean;
begin
    select json_agg(json_build_object('key', stored.key, 'verdict', verdict) order by r.ordinality),
           bool_or(verdict is null)
    into v_receipts, v_purged
    from rows from (
        jsonb_to_recordset(p_requests)
        as (id uuid, owner text, session_id text, input text, on_busy text, retry_of uuid, retried_key bigint)
    ) with ordinality r
    left join lateral (
        select key, case
            when p_thorough or key = any(p_created) or is_quick_to_compare(input)
            then repeats_request(i, r.input, r.session_id) and (r.retry_of is null or retry_of = r.retry_of) is true
        end as same
        from invocation_by_id(r.id, r.owner) i limit 1
    ) stored on true,
    lateral (
        select case
            when stored.key is null then case
                when r.retried_key is not null and (select true from _results where key = r.retried_key) is null
                then 'purged'
                when p_full then 'full'
                when r.on_busy = 'reject' and unfinished_in_session(r.owner, r.session_id, 1) <> '{}' then 'busy'
            end
            when stored.same is null then 'costly'
            when not stored.same then 'conflict'
            when stored.key = any(p_created) then 'created'
            else 'existing'
        end
    ) judged (verdict);
    if v_purged then
        -- The insert met an id that is free by now. The worker sends the batch again, as it does after a lock.
        raise serialization_failure using message = 'a repeated invocation was purged meanwhile';
    end if;
    return coalesce(v_receipts, '[]');
end $$;


-- Stores a batch of requests, one invocation per id, each at the end of its session. With p_full, it stores only
-- what adds no backlog: requests that interrupt, and those for which a slot is free, p_idle of them on this worker.
-- Returns the attempts it started, how many invocations it cancelled, and a verdict per request: created, existing,
-- conflict, busy, full, costly, or purged for a retry of what is gone.
-- Copies of one request in a batch get the same verdict. A request may name p_worker as its holder, with a pin; those
-- of a repeat are ignored.
-- Locks: sessions and the token; then, only to interrupt, rows.
create or replace function accept_invocations(
    p_requests jsonb, p_worker text, p_token bigint, p_slots int, p_full boolean,
    p_idle int default 0, p_thorough boolean default true
) returns json
language plpgsql as $$
declare
    v_rows _queue[] := '{}';
    v_keys bigint[];
    v_active _queue[];
    v_any_ready boolean;
    v_all_created json;
    v_request jsonb;
    v_enqueued record;
    v_cancelled int := 0;
    v_room int;
    v_own_room int;
begin
    perform pg_advisory_xact_lock(lock) from (
        select p_token
        union all
        select session_lock(owner, session_id) from jsonb_to_recordset(p_requests) as r (owner text, session_id text)
        order by 1
    ) sorted (lock);
    if p_slots > 0 and not may_start_at_once(p_worker) then
        p_slots := 0;
    end if;

    if not p_full
       and not p_requests @? '$[*] ? (@.on_busy == "reject" || @.on_busy == "interrupt" || exists(@.retry_of))' then
        v_rows := case jsonb_array_length(p_requests)
            when 1 then enqueue_request(p_requests -> 0, p_worker, p_token, p_slots > 0)
            else enqueue_requests(p_requests, p_worker, p_token, p_slots)
        end;
    else
        -- Each request must see what the one before it did. None starts here, as the next may interrupt it.
        if p_full then
            v_room := unused_slots(p_worker, p_idle);
            v_own_room := p_idle - count(*)
            from (select from _queue where state = 'ready' and holder in ('', p_worker) limit p_idle) taken;
        end if;
        for v_request in select jsonb_array_elements(p_requests) loop
            if p_full and unfinished_in_session(v_request ->> 'owner', v_request ->> 'session_id', 1) <> '{}' then
                continue when v_request ->> 'on_busy' <> 'interrupt';
            elsif p_full then
                -- What is pinned here cannot use another worker's slots.
                continue when case when v_request ->> 'pin' is null then v_room else v_own_room end <= 0;
                v_room := v_room - 1;
                v_own_room := v_own_room - 1;
            end if;
            v_enqueued := enqueue_with_policy(v_request);
            v_rows := v_rows || v_enqueued.p_rows;
            v_cancelled := v_cancelled + v_enqueued.p_cancelled;
        end loop;
    end if;

    select array_agg(key), coalesce(array_agg(q) filter (where state = 'active'), '{}'), bool_or(state = 'ready'),
           json_agg(json_build_object('key', key, 'verdict', 'created') order by key)  -- keys follow the batch's order
    into v_keys, v_active, v_any_ready, v_all_created
    from unnest(v_rows) q;
    if v_any_ready then
        perform send_hint('ready');
    end if;

    return json_build_object('claims', open_attempts(v_active, false), 'cancelled', v_cancelled, 'receipts', case
        when cardinality(v_keys) = jsonb_array_length(p_requests) then v_all_created
        else judge_requests(p_requests, v_keys, p_full, p_thorough)
    end);
end $$;
