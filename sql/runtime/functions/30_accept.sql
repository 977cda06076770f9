-- Taking a batch of requests in, and saying what became of each.


-- The size on disk comes first, because the length can be had only by unpacking.
create or replace function is_quick_to_compare(p_stored json) returns boolean
language sql stable as $$
    select case when pg_column_size(p_stored) <= 16384 then octet_length(p_stored::text) <= 65536 else false end
$$;


-- Says what became of each request of a batch, given the keys of the invocations that the batch created. Comparing
-- with a large stored input can take seconds, so unless p_thorough, such a repeat is only called costly.
create or replace function judge_requests(
    p_requests jsonb, p_created bigint[], p_full boolean, p_thorough boolean default true, p_crowded text[] default null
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
        as (id uuid, owner text, session_id text, input text, on_busy text, retry_of uuid, retried_key bigint, agent text)
    ) with ordinality r
    left join lateral (
        select key, case
            when p_thorough or key = any(p_created) or is_quick_to_compare(input)
            then repeats_request(i, r.input, r.session_id, r.agent)
                 and (r.retry_of is null or retry_of = r.retry_of) is true
        end as same
        from invocation_by_id(r.id, r.owner) i limit 1
    ) stored on true,
    lateral (
        select case
            when stored.key is null then case
                when r.retried_key is not null and (select true from _results where key = r.retried_key) is null
                then 'purged'
                when r.retried_key is not null and why_not_resent(r.retried_key) is not null
                then why_not_resent(r.retried_key)
                when p_full then 'full'
                when r.on_busy = 'reject' and unfinished_in_session(r.owner, r.session_id, 1) <> '{}' then 'busy'
                when r.owner = any(p_crowded) then 'crowded'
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


-- Stores a batch of requests, one invocation per id, each at the end of its session. With p_full, and for an owner who
-- has p_owner_limit queued, it stores only what adds no backlog. This worker has p_idle free slots.
-- Returns the attempts it started, how many invocations it cancelled, and a verdict per request: created, existing,
-- conflict, busy, full, crowded for an owner's limit, costly, purged for a retry of what is gone, or pending for one of
-- a notice that is under way.
-- Copies of one request in a batch get the same verdict. A request may name p_worker as its holder, with a pin; those
-- of a repeat are ignored.
-- With p_brief, the attempts come as `started` and not as `claims`: only what the worker cannot tell from its requests.
-- Locks: sessions and the token; then, only to interrupt, rows; then rows of _sessions.
create or replace function accept_invocations(
    p_requests jsonb, p_worker text, p_token bigint, p_slots int, p_full boolean,
    p_idle int default 0, p_thorough boolean default true, p_owner_limit int default null, p_brief boolean default false
) returns json
language plpgsql as $$
declare
    v_rows _queue[] := '{}';
    v_row _queue;
    v_keys bigint[];
    v_active _queue[] := '{}';
    v_active_keys bigint[];
    v_started json;
    v_any_ready boolean;
    v_any_in_session boolean;
    v_all_created json[];
    v_room jsonb;
    v_crowded text[];
    v_is_plain boolean;
    v_cancelled int := 0;
begin
    perform pg_advisory_xact_lock(lock) from (
        select p_token
        union all
        select session_lock(owner, session_id) from jsonb_to_recordset(p_requests) as r (owner text, session_id text)
        order by 1
    ) sorted (lock);
    v_is_plain := not p_requests @?
        '$[*] ? (@.on_busy == "reject" || @.on_busy == "interrupt" || exists(@.retry_of) || exists(@.run_at))';
    if p_owner_limit is not null then
        v_room := owners_short_of_room(p_requests, p_owner_limit);
    end if;
    if v_is_plain and (p_full or v_room is not null) then
        v_is_plain := all_start_at_once(p_requests, p_slots, agents_started_at_once(p_worker));
    end if;

    if not v_is_plain then
        select * into v_rows, v_cancelled, v_crowded
        from enqueue_one_by_one(p_requests, p_worker, p_idle, p_full, p_owner_limit, v_room);
    elsif jsonb_array_length(p_requests) = 1 then
        v_rows := enqueue_request(p_requests -> 0, p_worker, p_token, p_slots > 0);
    else
        v_rows := enqueue_requests(p_requests, p_worker, p_token, p_slots);
    end if;

    -- A query would take longer to start than this loop takes over a few rows.
    foreach v_row in array v_rows loop
        v_keys := v_keys || v_row.key;
        v_all_created := v_all_created || json_build_object('key', v_row.key, 'verdict', 'created');
        v_any_in_session := v_any_in_session or v_row.session_id is not null;
        if v_row.state = 'active' then
            v_active := v_active || v_row;
            v_active_keys := v_active_keys || v_row.key;
        elsif v_row.state = 'ready' then
            v_any_ready := true;
        end if;
    end loop;
    if v_any_ready then
        perform send_hint('ready');
    end if;
    if v_any_in_session then
        -- A worker tells its own streams of the requests that it has taken in, but not of children.
        perform note_turns(v_rows, case when (v_rows[1]).parent is null then p_worker else '-' end);
    end if;
    if v_active_keys is not null then
        perform record_starts(v_active);
        v_row := v_active[1];
        v_started := json_build_object(
            'keys', v_active_keys, 'created_at', now(), 'started_at', v_row.started_at, 'version', v_row.version,
            'event', started_event(1, 0, null)
        );
    end if;

    return json_build_object(
        case when p_brief then 'started' else 'claims' end,
        case when p_brief then v_started else describe_attempts(v_active, false) end,
        'cancelled', v_cancelled,
        'receipts', case
            when cardinality(v_keys) = jsonb_array_length(p_requests) then to_json(v_all_created)
            else judge_requests(p_requests, v_keys, p_full, p_thorough, v_crowded)
        end
    );
end $$;
