-- What a running attempt stores in the memory schema. It goes through here to share the fence, and the commit, with the
-- attempt's events.


-- A name in the memory schema, for `execute`. That schema's own name is known only when the function runs.
create or replace function in_memory(p_name text) returns text
language sql stable as $$
    select format('%I.%I', current_schema() || '_memory', p_name)
$$;


-- Whether all of these writes are one attempt's, with events that have no gap and changes only to the memory schema.
create or replace function is_from_one_attempt(p_appends jsonb, p_changes jsonb) returns boolean
language sql immutable as $$
    select p_changes <> '[]' and jsonb_array_length(p_appends) <= 1
       and not jsonb_path_exists(
           p_changes, '$[*] ? (@.key != $[0].key || @.attempt != $[0].attempt || @.change.op == "save_scratch")'
       )
       and not jsonb_path_exists(
           p_appends,
           '$[*] ? (@.key != $key || @.attempt != $attempt || @.events[last].id - @.events[0].id + 1 != @.events.size())',
           p_changes -> 0
       )
$$;


-- Does what store_writes() does, for the usual case: the writes of one active attempt, none of which is a repeat. For any
-- other it stores nothing and returns null. The queries for a batch take longer to set up than these take to run.
-- Locks: its row; then what the memory schema's apply_changes() takes.
create or replace function store_writes_of_one(p_events jsonb, p_changes jsonb, p_worker text) returns json
language plpgsql as $$
declare
    v_key bigint := p_changes -> 0 -> 'key';
    v_attempt int := p_changes -> 0 -> 'attempt';
    v_fences json := json_build_array(json_build_object('key', v_key, 'attempt', v_attempt));
    v_first_id bigint := p_events -> 0 -> 'id';
    v_last_id bigint := p_events -> -1 -> 'id';
    v_is_offered boolean;
    v_results jsonb;
begin
    update _queue q
    set last_change = (p_changes -> -1 -> 'number')::int, last_event_id = coalesce(v_last_id, last_event_id),
        heartbeat_at = clock_timestamp()
    where key = v_key and state::text = 'active' and attempt = v_attempt
      and last_change < (p_changes -> 0 -> 'number')::int and coalesce(v_first_id = last_event_id + 1, true)
    returning (select true from offers_to(q.owner, q.session_id) limit 1) into v_is_offered;
    if not found then
        return null;
    end if;
    execute format('select %s($1)', in_memory('apply_changes')) into v_results using p_changes;
    if p_events is not null then
        insert into _events (key, id, attempt, type, data, bytes)
        select v_key, v_first_id + ordinality - 1, v_attempt, type, data::json, octet_length(data)
        from rows from (jsonb_to_recordset(p_events) as (type text, data text)) with ordinality;
        perform send_hint('events', p_worker, array[v_key || ':' || v_last_id]);
    end if;
    return json_build_object(
        'changed', v_fences, 'results', v_results, 'offered', case when v_is_offered then array[v_key] else '{}' end,
        'appended', case when p_events is null then '[]' else v_fences end
    );
end $$;


-- Appends events, as append_events() does, and applies changes: [{key, attempt, number, receipt, change}]. An attempt
-- numbers its changes, so a repeat is known by its number. Returns the attempts whose writes are now stored, and the
-- results of their changes in order, and which of those have steering on offer.
-- Locks: rows; then what the memory schema's apply_changes() takes.
create or replace function store_writes(p_appends jsonb, p_changes jsonb, p_worker text) returns json
language plpgsql as $$
declare
    v_reply json;
    v_rows _queue[];
    v_change record;
    v_for_memory jsonb[] := '{}';
    v_results jsonb := '[]';
    v_fences json[] := '{}';
    v_keys bigint[];
    v_numbers int[];
begin
    if is_from_one_attempt(p_appends, p_changes) then
        v_reply := store_writes_of_one(p_appends -> 0 -> 'events', p_changes, p_worker);
    end if;
    if v_reply is not null then
        return v_reply;
    end if;

    v_rows := array(
        select q from _queue q
        where key = any(array(
            select key from jsonb_to_recordset(p_appends) as (key bigint)
            union all
            select key from jsonb_to_recordset(p_changes) as (key bigint)
        ))
        order by key for update
    );
    for v_change in
        select c.*, c.number <= q.last_change as is_repeat
        from rows from (
            jsonb_to_recordset(p_changes) as (key bigint, attempt int, number int, receipt uuid, change jsonb)
        ) with ordinality c
        join unnest(v_rows) q on q.key = c.key and q.state = 'active' and q.attempt = c.attempt
        order by c.ordinality
    loop
        if v_change.change ->> 'op' <> 'save_scratch' then
            v_for_memory := v_for_memory || jsonb_build_object(
                'change', v_change.change, 'receipt', v_change.receipt, 'is_repeat', v_change.is_repeat
            );
        else
            perform save_scratch(v_change.key, v_change.change -> 'graph') where not v_change.is_repeat;
            v_for_memory := v_for_memory || '{"is_repeat": true}'::jsonb;  -- holds its place among the results
        end if;
        v_fences := v_fences || json_build_object('key', v_change.key, 'attempt', v_change.attempt);
        -- Newest first, so that array_position() finds an attempt's last.
        v_keys := v_change.key || v_keys;
        v_numbers := v_change.number || v_numbers;
    end loop;

    if v_keys is not null then
        update _queue set last_change = greatest(last_change, v_numbers[array_position(v_keys, key)])
        where key = any(v_keys);
        execute format('select %s($1)', in_memory('apply_changes')) into v_results using to_jsonb(v_for_memory);
    end if;
    return json_build_object(
        'changed', v_fences, 'results', v_results,
        'offered', array(
            select key from unnest(v_rows) q where (select true from offers_to(q.owner, q.session_id) limit 1)
        ),
        'appended', case when p_appends = '[]' then '[]' else append_events(p_appends, p_worker) end
    );
end $$;


-- Stores the checkpoints of a turn that has no session, as the memory schema's save_turn() does for one that has.
-- The caller holds the invocation's row.
create or replace function save_scratch(p_key bigint, p_graph jsonb) returns void
language plpgsql as $$
begin
    delete from _scratch
    where key = p_key and number = any(array(select jsonb_array_elements(p_graph -> 'dropped')::bigint));
    insert into _scratch (key, number, data)
    select p_key, (added -> 0)::bigint, decode(added ->> 1, 'base64') from jsonb_array_elements(p_graph -> 'added') added;
end $$;


-- Locks: none.
create or replace function read_scratch(p_key bigint) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(json_build_array(number, replace(encode(data, 'base64'), E'\n', ''))), '[]')
    from _scratch where key = p_key;
end $$;
