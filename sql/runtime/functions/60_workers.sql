-- Who is alive, and what happens to the attempts of a worker that is not.


-- Says that a worker lives, and so do the attempts it names, [{key, attempt}], and those claimed with tokens whose
-- replies it has yet to read. Returns the named attempts that are no longer active.
-- Locks: the worker's own row, once the row of _agent, then rows of _queue, skipping any that are locked.
create or replace function record_heartbeat(p_worker jsonb, p_attempts jsonb, p_tokens bigint[]) returns json
language plpgsql as $$
declare
    v_worker text := p_worker ->> 'id';
    v_alive bigint[];
    v_lost json;
begin
    insert into _workers as w (
        id, heartbeat_at, steady_since, heartbeat_interval, stale_after, concurrency, active, draining, format
    )
    select v_worker, now(), now(), make_interval(secs => heartbeat_interval), make_interval(secs => stale_after),
           concurrency, jsonb_array_length(p_attempts), draining, coalesce(format, 1)
    from jsonb_to_record(p_worker)
        as r (heartbeat_interval float8, stale_after float8, concurrency int, draining bool, format int)
    on conflict (id) do update
    set heartbeat_at = now(), active = excluded.active, draining = excluded.draining,
        steady_since = case when now() - w.heartbeat_at <= w.stale_after / 2 then w.steady_since else now() end;
    if p_worker @@ '$.format >= 2 && $.concurrency > 0' then
        update _agent set oldest_claiming_format = 2 where oldest_claiming_format < 2;
    end if;

    with named as materialized (
        select a.key, a.attempt, coalesce(q.state = 'active' and q.attempt = a.attempt, false) as alive
        from jsonb_to_recordset(p_attempts) as a (key bigint, attempt int)
        left join lateral (select state, attempt from _queue where key = a.key limit 1) q on true
    )
    select array_agg(key) filter (where alive),
           json_agg(json_build_object('key', key, 'attempt', attempt)) filter (where not alive)
    into v_alive, v_lost
    from named;

    if cardinality(p_tokens) > 0 then
        v_alive := v_alive || array(
            select key from _queue where state = 'active' and worker = v_worker and claim_token = any(p_tokens)
        );
    end if;
    update _queue set heartbeat_at = clock_timestamp()
    where key = any(array(
        -- Look again under the lock: an attempt may have been taken over since.
        select key from _queue where key = any(v_alive) and state::text = 'active' and worker = v_worker
        for update skip locked
    ));
    return coalesce(v_lost, '[]');
end $$;


-- Ends attempts without a result, for a 'crash' or a 'drain', and makes their invocations ready again. They keep
-- their places. From the third crash on they wait: 2 seconds, doubling up to a minute. A pinned one gets no further
-- attempt, and is left to fail_stranded(). The caller holds the rows.
create or replace function release_attempts(p_keys bigint[], p_reason text) returns int
language plpgsql as $$
declare
    v_crashed int := (p_reason = 'crash')::int;
begin
    if cardinality(p_keys) = 0 then
        return 0;
    end if;
    insert into _attempts (key, attempt, worker, started_at, outcome)
    select key, attempt, worker, attempt_started_at, case p_reason when 'crash' then 'crashed' else 'drained' end
    from _queue where key = any(p_keys);

    update _queue
    set state = 'ready', recovery_reason = p_reason, crashes = crashes + v_crashed,
        worker = null, claim_token = null, heartbeat_at = null,
        holder = case when pin is null then '' else '-' end,
        resume_at = case when pin is null then now() end + make_interval(
            secs => case when v_crashed = 1 and crashes >= 2 then least(2 ^ least(crashes - 1, 6), 60) else 0 end
        )
    where key = any(p_keys);
    perform send_hint('ready');
    return cardinality(p_keys);
end $$;


-- Whether a worker's own heartbeats have been on time for long enough to judge a silence of p_span. After an outage
-- every heartbeat is old, and that says nothing about who died.
create or replace function is_steady(p_judge _workers, p_span interval) returns boolean
language sql stable as $$
    select now() - p_judge.heartbeat_at <= p_judge.stale_after / 2
       and p_judge.heartbeat_at - p_judge.steady_since >= p_span - p_judge.heartbeat_interval / 2
$$;


-- Takes attempts whose heartbeat has stopped away from their workers, each judged by its own worker's stale_after.
-- Returns how many.
-- Locks: rows, skipping any that are locked.
create or replace function release_stale(p_worker text, p_limit int) returns int
language plpgsql as $$
declare
    v_judge _workers;
    v_spans jsonb;
begin
    select * into v_judge from _workers where id = p_worker;
    if not coalesce(is_steady(v_judge, v_judge.stale_after), false) then
        return 0;
    end if;
    select jsonb_object_agg(id, extract(epoch from stale_after)) into v_spans from _workers;

    delete from _workers
    where id = any(array(
        select id from _workers w
        where heartbeat_at < now() - stale_after - interval '1 hour'
        for update skip locked
    ));
    return release_attempts(
        array(
            select key
            from _queue q,
            coalesce(make_interval(secs => (v_spans -> q.worker)::float8), v_judge.stale_after) span
            where state = 'active' and heartbeat_at < now() - span and is_steady(v_judge, span)
            limit p_limit
            for update of q skip locked
        ),
        'crash'
    );
end $$;


-- Hands back everything a draining worker still runs, for others to claim at once. Returns how many.
-- Locks: the worker's own row, then rows of _queue.
create or replace function retire_worker(p_worker text) returns int
language plpgsql as $$
begin
    delete from _workers where id = p_worker;
    return release_attempts(
        array(
            -- Sorting these in the same query would invite a walk along the primary key, past every queued row.
            select key from _queue
            where key = any(array(select key from _queue where state = 'active' and worker = p_worker))
              and state::text = 'active' and worker = p_worker
            order by key for update
        ),
        'drain'
    );
end $$;
