-- Sessions and their transcripts. A function that takes a session's key expects its caller to hold that row, and does
-- nothing for a null key.


create or replace function session_key(p_owner text, p_session_id text) returns bigint
language plpgsql stable as $$
begin
    return key from _sessions where session_id = p_session_id and owner = p_owner;
end $$;


-- Locks: the session's row.
create or replace function lock_session(p_owner text, p_session_id text) returns bigint
language plpgsql as $$
begin
    return key from _sessions where session_id = p_session_id and owner = p_owner for update;
end $$;


-- The session's key, after creating the session or marking it as used.
-- Locks: the session's row.
create or replace function ensure_session(p_owner text, p_session_id text) returns bigint
language plpgsql as $$
declare
    v_key bigint;
begin
    insert into _sessions (owner, session_id) values (p_owner, p_session_id)
    on conflict (session_id, owner) do update set used_at = excluded.used_at
    returning key into v_key;
    return v_key;
end $$;


-- p_items is an array of JSON texts.
create or replace function insert_items(p_session bigint, p_turn text, p_items jsonb) returns void
language plpgsql as $$
begin
    insert into _items (session, turn, item)
    select p_session, p_turn, item::json from jsonb_array_elements_text(p_items) with ordinality given (item, number)
    order by number;
end $$;


-- Removes an item if it is still the session's last. Returns whether it was.
create or replace function remove_item(p_session bigint, p_position bigint) returns jsonb
language plpgsql as $$
begin
    delete from _items
    where session = p_session and position = p_position
      and not exists (select from _items where session = p_session and position > p_position);
    return to_jsonb(found);
end $$;


-- Forgetting the turn keeps one that is still running from storing any more.
create or replace function empty_session(p_session bigint) returns void
language plpgsql as $$
begin
    delete from _items where session = p_session;
    delete from _additions where session = p_session;
    delete from _interrupts where session = p_session;
    delete from _graph_rows where session = p_session;
    perform delete_format_1_threads(array[p_session::text]);
    update _sessions set state = null, turn = null, graph_version = null where key = p_session;
end $$;


-- Returns whether there was such a session.
create or replace function delete_session(p_session bigint) returns jsonb
language plpgsql as $$
begin
    perform empty_session(p_session);
    delete from _sessions where key = p_session;
    return to_jsonb(found);
end $$;


-- Copies the items and the checkpoints, unless the new session has items. Returns whether it did.
-- Locks: the rows of the two sessions.
create or replace function fork_session(p_owner text, p_session_id text, p_new_session_id text) returns jsonb
language plpgsql as $$
declare
    v_source bigint := lock_session(p_owner, p_session_id);
    v_target bigint := ensure_session(p_owner, p_new_session_id);
begin
    if exists (select from _items where session = v_target) then
        return 'false';
    end if;
    perform empty_session(v_target);
    insert into _items (session, created_at, item)
    select v_target, created_at, item from _items where session = v_source order by position;
    insert into _graph_rows (session, number, data) select v_target, number, data from _graph_rows where session = v_source;
    if found then
        update _sessions set graph_version = gen_random_uuid() where key = v_target;
    end if;
    perform copy_format_1_thread(v_source::text, v_target::text);
    return 'true';
end $$;


-- A session's latest p_limit items, oldest first, as the text of one JSON array; and the position of the last. With
-- p_turn, only those of that turn.
-- Locks: none.
create or replace function read_items(p_owner text, p_session_id text, p_limit bigint, p_turn text) returns json
language plpgsql stable as $$
declare
    v_session bigint := session_key(p_owner, p_session_id);
begin
    return json_build_object(
        'text', '[' || coalesce(string_agg(item::text, ',' order by position), '') || ']', 'last_position', max(position)
    ) from (
        select position, item from _items where session = v_session and (p_turn is null or turn = p_turn)
        order by position desc limit p_limit
    ) latest;
end $$;
