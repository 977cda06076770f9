-- What a framework's adapter reads as a turn begins, and writes as it goes on.
--
-- A graph's checkpoints are numbered rows, whose meaning only the adapter knows. A row never changes: each save adds
-- some and drops some, and gives the whole a new version. A process that still has that version need not read them.


-- All that a turn needs to begin; null for a new session. p_include chooses among 'items' and 'graph'.
-- Locks: none.
create or replace function open_turn(p_owner text, p_session_id text, p_include text[], p_known_version uuid)
returns json
language plpgsql stable as $$
begin
    return json_build_object(
        'key', key, 'state', state::text,
        'interrupts', array(
            select json_build_object('id', id, 'name', name, 'answered_by', answered_by, 'approver', approver)
            from _interrupts where session = s.key and not is_handwritten
        ),
        'items', case when 'items' = any(p_include) then read_items(p_owner, p_session_id, null, null) end,
        'graph_version', graph_version,
        'rows', case when 'graph' = any(p_include) and graph_version is distinct from p_known_version then array(
            select json_build_array(number, replace(encode(data, 'base64'), E'\n', ''))
            from _graph_rows where session = s.key
        ) end,
        'format_1', case when 'graph' = any(p_include) and graph_version is null then read_format_1_thread(key::text) end
    )
    from _sessions s where session_id = p_session_id and owner = p_owner;
end $$;


-- Stores what a turn has done since its last save. It stores nothing if the session has been cleared or deleted since
-- the turn read it. The state and the interrupts stay as they are unless the change has them.
-- Locks: the session's row.
create or replace function save_turn(p_owner text, p_session_id text, p_change jsonb) returns void
language plpgsql as $$
declare
    v_turn text := p_change ->> 'turn';
    v_is_first boolean := p_change -> 'is_first';
    v_version uuid := p_change ->> 'graph_version';
    v_graph jsonb := nullif(p_change -> 'graph', 'null');
    v_session bigint;
    v_part record;
begin
    if v_is_first and v_version is null then
        insert into _sessions (owner, session_id) values (p_owner, p_session_id) on conflict do nothing;
    end if;
    update _sessions
    set turn = v_turn, state = coalesce((p_change ->> 'state')::json, state),
        graph_version = coalesce((v_graph ->> 'version')::uuid, graph_version),
        used_at = case when v_is_first then clock_timestamp() else used_at end
    where session_id = p_session_id and owner = p_owner
      and (v_is_first or turn = v_turn) and graph_version is not distinct from v_version
    returning key into v_session;
    if not found then
        return;
    end if;

    for v_part in select * from jsonb_to_recordset(p_change -> 'parts') as (turn text, replaces bool, items jsonb) loop
        if v_part.replaces then
            delete from _items where session = v_session and turn = v_part.turn;
        end if;
        perform insert_items(v_session, v_part.turn, v_part.items);
    end loop;

    if p_change -> 'interrupts' <> 'null' then
        perform set_interrupts(v_session, p_owner, v_turn, p_change -> 'interrupts');
    end if;

    if v_graph is not null then
        delete from _graph_rows
        where session = v_session and number = any(array(select jsonb_array_elements(v_graph -> 'dropped')::bigint));
        insert into _graph_rows (session, number, data)
        select v_session, (added -> 0)::bigint, decode(added ->> 1, 'base64')
        from jsonb_array_elements(v_graph -> 'added') added;
        if (v_graph -> 'converts')::boolean then
            perform delete_format_1_threads(array[v_session::text]);
        end if;
    end if;
end $$;
