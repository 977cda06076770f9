-- What a running attempt stores. Every write is fenced, and safe to repeat.


-- Appends each attempt's events, which it has numbered itself: [{key, attempt, events: [{id, type, data}]}].
-- Returns the attempts whose events are now stored. One that would leave a gap is refused.
-- Locks: rows.
create or replace function append_events(p_appends jsonb, p_worker text) returns json
language plpgsql as $$
declare
    v_keys bigint[];
    v_last_ids bigint[];
    v_hints text[];
    v_stored json;
begin
    with locked as materialized (
        select a.*, q.state, q.attempt as active_attempt, q.last_event_id,
               (a.events -> 0 -> 'id')::bigint as first_id, (a.events -> -1 -> 'id')::bigint as last_id
        from (select * from jsonb_to_recordset(p_appends) as a (key bigint, attempt int, events jsonb) order by key) a,
        lateral (select state, attempt, last_event_id from _queue where key = a.key for update) q
    ), fenced as (
        select * from locked
        where state = 'active' and attempt = active_attempt
          and first_id <= last_event_id + 1 and last_id - first_id + 1 = jsonb_array_length(events)
    ), appended as (
        insert into _events (key, id, attempt, type, data, bytes)
        -- Counting from the first id leaves no gap, whatever the ids between it and the last say.
        select f.key, f.first_id + e.ordinality - 1, f.attempt, e.type, e.data::json, octet_length(e.data)
        from fenced f, rows from (jsonb_to_recordset(f.events) as (type text, data text)) with ordinality e
        where f.first_id + e.ordinality - 1 > f.last_event_id
    )
    select array_agg(key), array_agg(greatest(last_id, last_event_id)), array_agg(key || ':' || last_id),
           json_agg(json_build_object('key', key, 'attempt', attempt))
    into v_keys, v_last_ids, v_hints, v_stored
    from fenced;

    if v_keys is null then
        return '[]';
    end if;
    -- An append is a sign of life. Format 1 needs that, because its heartbeat skips a row that is locked.
    update _queue
    set last_event_id = v_last_ids[array_position(v_keys, key)], heartbeat_at = clock_timestamp()
    where key = any(v_keys);
    perform send_hint('events', p_worker, v_hints);
    return v_stored;
end $$;


-- Stores step results: [{key, attempt, name, result}]. Returns the attempts whose steps are now stored.
-- Locks: rows.
create or replace function save_steps(p_steps jsonb) returns json
language plpgsql as $$
declare
    v_step jsonb := p_steps -> 0;
    v_stored json;
begin
    -- Steps that follow each other come alone, and the query for a batch would take longer to set up than this to run.
    if jsonb_array_length(p_steps) = 1 then
        perform from _queue
        where key = (v_step -> 'key')::bigint and state::text = 'active' and attempt = (v_step -> 'attempt')::int
        for update;
        if not found then
            return '[]';
        end if;
        insert into _steps (key, attempt, name, result)
        values ((v_step -> 'key')::bigint, (v_step -> 'attempt')::int, v_step ->> 'name', (v_step ->> 'result')::json)
        on conflict do nothing;
        return json_build_array(v_step - 'name' - 'result');
    end if;

    with locked as materialized (
        select s.*, q.state, q.attempt as active_attempt
        from (
            select * from jsonb_to_recordset(p_steps) as s (key bigint, attempt int, name text, result text)
            order by key
        ) s,
        lateral (select state, attempt from _queue where key = s.key for update) q
    ), fenced as (
        select * from locked where state = 'active' and attempt = active_attempt
    ), saved as (
        insert into _steps (key, attempt, name, result)
        select key, attempt, name, result::json from fenced
        on conflict do nothing
    )
    select json_agg(json_build_object('key', key, 'attempt', attempt)) into v_stored from fenced;
    return coalesce(v_stored, '[]');
end $$;
