-- What servers read. Nothing here takes a lock.


-- One invocation, or null. p_include chooses among 'input', 'output' and 'attempts'; an error always comes along.
-- With 'tracebacks', the attempts have theirs. The input comes with whether an operator sent it.
create or replace function read_invocation(p_key bigint, p_include text[]) returns json
language plpgsql stable as $$
begin
    return to_json(invocation) from (
        select key, id, status, session_id, attempt, metadata, created_at, started_at, finished_at,
               last_event_id, http_status, parent_id, retry_of, waiting_for, agent, owner,
               case when 'input' = any(p_include) then input::text end as input,
               'input' = any(p_include) and (select by_operator from _invocations where key = p_key) as by_operator,
               case when 'output' = any(p_include) or status = 'failed' then result::text end as result,
               case when 'attempts' = any(p_include) then array(
                   select to_jsonb(a) - case when 'tracebacks' = any(p_include) then '' else 'traceback' end from (
                       select attempt, worker, started_at, finished_at, outcome, version, traceback
                       from _history where key = p_key
                   ) a order by attempt
               ) end as attempts
        from _standings where key = p_key
    ) invocation;
end $$;


create or replace function find_invocation(p_id uuid, p_owner text, p_include text[]) returns json
language plpgsql stable as $$
begin
    return read_invocation((select key from invocation_by_id(p_id, p_owner)), p_include);
end $$;


-- The next events after a cursor: at most 500, and no more once they have passed p_bytes.
create or replace function read_events(p_key bigint, p_after bigint, p_bytes int) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(event order by event.id), '[]')
    from (
        select id, sum(bytes) over (order by id) - bytes as bytes_before
        from _stream where key = p_key and id > p_after and id <= least(p_after, 1e18::bigint) + 500
    ) sized
    join lateral (select id, attempt, type, data from _stream where key = p_key and id = sized.id limit 1) event
        on true
    where bytes_before < p_bytes;
end $$;


-- Which of these invocations, [{key, event_id}], have got past that event or ended. A purged one has ended.
create or replace function read_progress(p_known jsonb) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(progress), '[]') from (
        select k.key, coalesce(r.event_id, q.last_event_id, k.event_id) as event_id, q.last_event_id is null as ended
        from jsonb_to_recordset(p_known) as k (key bigint, event_id bigint)
        left join lateral (select last_event_id from _queue where key = k.key and state <> 'stopping' limit 1) q on true
        left join lateral (select event_id from _results where key = k.key and q.last_event_id is null limit 1) r
            on true
        where q.last_event_id is null or q.last_event_id > k.event_id
    ) progress;
end $$;


-- The names of an invocation's stored steps, in the order they were stored.
create or replace function read_step_names(p_key bigint) returns text[]
language plpgsql stable as $$
begin
    return array(select name from _steps where key = p_key order by created_at, name);
end $$;


-- The results of these steps as JSON text, in order, and no more once they have passed p_bytes.
create or replace function read_steps(p_key bigint, p_names jsonb, p_bytes int) returns text[]
language plpgsql stable as $$
declare
    v_name text;
    v_results text[] := '{}';
begin
    for v_name in select jsonb_array_elements_text(p_names) loop
        v_results := array_append(v_results, (select result::text from _steps where key = p_key and name = v_name));
        p_bytes := p_bytes - octet_length(v_results[cardinality(v_results)]);
        exit when p_bytes <= 0;
    end loop;
    return v_results;
end $$;
