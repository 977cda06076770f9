-- Who is alive, and what happens to the attempts of a worker that is not.
--
-- An attempt is as alive as its worker. A heartbeat writes the worker's own row and nothing else, so no lock on an
-- invocation can hold it up, and it costs the same however many attempts run.


-- Says that a worker lives. Returns whether the schema has outgrown it, what other applications are running, and which
-- agents the live workers have.
-- Locks: the worker's own row, then that of _agent unless it is locked.
create or replace function renew_worker(p_worker jsonb) returns json
language plpgsql as $$
declare
    v_worker _workers;
begin
    insert into _workers as w (
        id, heartbeat_at, steady_since, heartbeat_interval, stale_after, concurrency, active, draining, format,
        application, max_crashes, backend, version, duties, uncapped, schedules
    )
    select id, now(), now(), make_interval(secs => heartbeat_interval), make_interval(secs => stale_after),
           concurrency, active, draining, coalesce(format, 1), application, max_crashes, pg_backend_pid(), version,
           duties, case when duties is not null then
               array(select agent from unnest(duties) duty where runs and not is_capped(duty))
           end,
           schedules
    from jsonb_to_record(p_worker) as r (
        id text, heartbeat_interval float8, stale_after float8, concurrency int, active int, draining bool, format int,
        application text, max_crashes int, version text, duties _duty[], schedules jsonb
    )
    on conflict (id) do update
    set heartbeat_at = now(), active = excluded.active, draining = excluded.draining, backend = excluded.backend,
        partly_released = false,
        steady_since = case when now() - w.heartbeat_at <= w.stale_after / 2 then w.steady_since else now() end
    returning * into v_worker;
    perform record_on_finish();

    return json_build_object(
        'outgrown', v_worker.format < (select oldest_format from _agent),
        'strangers', array(select distinct stranger from _strangers where worker = v_worker.id),
        'agents', array(select to_json(a) from _live_agents a)
    );
end $$;


-- The attempts that are active on a worker, for it to compare with those that it runs.
-- Locks: none.
create or replace function read_attempts_of(p_worker text) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(json_build_object('key', key, 'attempt', attempt, 'token', claim_token)), '[]')
    from _queue where state = 'active' and worker = p_worker;
end $$;


-- Ends attempts without a result, for a 'crash' or a 'drain', and makes their invocations ready again. They keep
-- their places. A pinned one gets no further attempt, and is left to fail_stranded(). The caller holds the rows.
create or replace function release_attempts(p_keys bigint[], p_reason text) returns int
language plpgsql as $$
begin
    if cardinality(p_keys) = 0 then
        return 0;
    end if;
    insert into _attempts (key, attempt, worker, started_at, version, outcome)
    select key, attempt, worker, attempt_started_at, version, case p_reason when 'crash' then 'crashed' else 'drained' end
    from _queue where key = any(p_keys);

    update _queue
    set state = 'ready', recovery_reason = p_reason, worker = null, claim_token = null, heartbeat_at = null,
        trial = null, trial_ends_at = null, waiting_for = null,
        holder = case when pin is null then '' else '-' end, resume_at = case when pin is null then now() end
    where key = any(p_keys);
    perform send_hint('ready');
    if p_reason = 'crash' then
        perform send_hint('released');  -- the worker may only have been frozen
    end if;
    return cardinality(p_keys);
end $$;


-- Releases attempts, [{key, attempt}], that a worker has found it does not run. A claim that reached Postgres only
-- after the worker had given up on it leaves such. Returns how many.
-- Locks: rows.
create or replace function release_strays(p_attempts jsonb) returns int
language plpgsql as $$
begin
    return release_attempts(
        array(
            select a.key
            from (select * from jsonb_to_recordset(p_attempts) as a (key bigint, attempt int) order by key) a,
            lateral (select state, attempt from _queue where key = a.key for update) q
            where q.state = 'active' and q.attempt = a.attempt
        ),
        'crash'
    );
end $$;


-- Whether a worker's own heartbeats have been on time for long enough to judge a silence of p_span. After an outage
-- every heartbeat is old, and that says nothing about who died.
create or replace function is_steady(p_judge _workers, p_span interval) returns boolean
language sql stable as $$
    select now() - p_judge.heartbeat_at <= p_judge.stale_after / 2
       and p_judge.heartbeat_at - p_judge.steady_since >= p_span - p_judge.heartbeat_interval / 2
$$;


-- Releases all attempts of a worker if it has been silent for too long, and returns how many. Starting an attempt or
-- storing an event is a sign of life too.
-- Locks: the worker's row, so that one judge gets them all; then rows of _queue. Any that are locked are skipped.
create or replace function release_if_dead(p_worker text) returns int
language plpgsql as $$
declare
    v_worker _workers;
    v_last_sign timestamptz;
    v_active int;
    v_rows _queue[];
begin
    select * into v_worker from _workers where id = p_worker for update skip locked;
    select greatest(v_worker.heartbeat_at, max(heartbeat_at)), count(*) into v_last_sign, v_active
    from _queue where state = 'active' and worker = p_worker;
    if (v_last_sign < now() - patience_with(v_worker)) is not true then
        return 0;
    end if;

    v_rows := array(select q from _queue q where state = 'active' and worker = p_worker for update skip locked);
    if cardinality(v_rows) < v_active and not v_worker.partly_released then
        update _workers set partly_released = true where id = p_worker;
    end if;
    return release_crashed(v_rows, v_last_sign, v_active = 1 and not v_worker.partly_released, v_worker);
end $$;


-- Takes attempts away from workers that have stopped, each judged by its own stale_after. Returns how many.
-- It reads one entry of _queue_active for each worker that is alive.
-- Locks: rows of _workers, then of _queue, skipping any that are locked.
create or replace function release_stale(p_worker text, p_limit int) returns int
language plpgsql as $$
declare
    v_judge _workers;
    v_id text := '';
    v_other _workers;
    v_span interval;
    v_released int := 0;
begin
    select * into v_judge from _workers where id = p_worker;
    if not coalesce(is_steady(v_judge, v_judge.stale_after), false) then
        return 0;
    end if;

    while v_released < p_limit loop
        v_id := (select worker from _queue where state = 'active' and worker > v_id order by worker limit 1);
        exit when v_id is null;
        select * into v_other from _workers where id = v_id;
        v_span := coalesce(v_other.stale_after, v_judge.stale_after);
        continue when not is_steady(v_judge, v_span);
        if coalesce(v_other.format, 1) = 1 then
            v_released := v_released + release_unrenewed(v_id, v_span, p_limit);
        elsif v_other.heartbeat_at < now() - v_span then
            v_released := v_released + release_if_dead(v_id);
        end if;
    end loop;

    delete from _workers
    where id = any(array(
        select id from _workers w
        where heartbeat_at < now() - stale_after - interval '1 hour'
        for update skip locked
    ));
    return v_released;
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
