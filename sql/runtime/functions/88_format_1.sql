-- What only workers of format 1 need. It can go once the oldest format is 2.


-- While newer workers are alive, they decide whether an invocation can be recovered.
-- Locks: sessions, then rows.
create or replace function fail_interrupted(p_limit int) returns int
language plpgsql as $$
begin
    return case when newer_worker_is_alive() then 0 else fail_unrecoverable(p_limit) end;
end $$;


-- Format 1 renews each attempt: those it names, [{key, attempt}], and those claimed with tokens whose replies it has
-- yet to read. Returns the named attempts that are no longer active.
-- Locks: the worker's own row, then rows of _queue, skipping any that are locked.
create or replace function record_heartbeat(p_worker jsonb, p_attempts jsonb, p_tokens bigint[]) returns json
language plpgsql as $$
declare
    v_worker text := p_worker ->> 'id';
    v_alive bigint[];
    v_lost json;
begin
    perform renew_worker(p_worker || jsonb_build_object('active', jsonb_array_length(p_attempts)));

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


-- Releases the attempts that a worker of format 1, or one that is not on record, has not renewed for p_span.
-- Locks: rows, skipping any that are locked.
create or replace function release_unrenewed(p_worker text, p_span interval, p_limit int) returns int
language plpgsql as $$
declare
    v_rows _queue[] := array(
        select q from _queue q where state = 'active' and worker = p_worker and heartbeat_at < now() - p_span
        limit p_limit for update skip locked
    );
begin
    return release_crashed(v_rows, (select max(heartbeat_at) from unnest(v_rows)), false, null);
end $$;


-- Locks: none.
create or replace function read_step(p_key bigint, p_name text) returns text
language plpgsql stable as $$
begin
    return result::text from _steps where key = p_key and name = p_name;
end $$;


-- The fence for what format 1 writes to the memory schema: raises unless the attempt is the active one, and keeps it so
-- until the commit.
-- Locks: the row, shared.
create or replace function require_attempt(p_key bigint, p_attempt int) returns void
language plpgsql as $$
declare
    v_row _queue;
begin
    select * into v_row from _queue where key = p_key and state::text = 'active' and attempt = p_attempt for share;
    if not found then
        raise sqlstate 'AKOLD' using message = 'the attempt is no longer the active one';
    end if;
    if v_row.session_id is not null and to_regproc(in_memory('require_unconverted')) is not null then
        execute format('select %s($1, $2)', in_memory('require_unconverted')) using v_row.owner, v_row.session_id;
    end if;
end $$;


-- Deletes what format 1 has checkpointed for these invocations, if they had no session.
create or replace function delete_format_1_scratch(p_keys bigint[]) returns void
language plpgsql as $$
begin
    if to_regclass(in_memory('checkpoints')) is not null and to_regproc(in_memory('delete_format_1_threads')) is not null
    then
        execute format('select %s($1)', in_memory('delete_format_1_threads'))
        using array(select 'turn:' || key || ':' || id from _invocations where key = any(p_keys) and session_id is null);
    end if;
end $$;
