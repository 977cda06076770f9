-- What a client adds to a session between its turns: a cover that describes it, and items for the next turn's input.
-- The items stay out of the transcript, since only the handler can say whether its caller is trusted with them.


-- The cover, and the items in the order in which they came, each with its id and the name of its reservation.
-- Locks: none.
create or replace function read_additions(p_owner text, p_session_id text) returns json
language plpgsql stable as $$
declare
    v_session bigint := session_key(p_owner, p_session_id);
begin
    return json_build_object(
        'cover', (select cover::text from _sessions where key = v_session),
        'items', array(
            select json_build_array(id, item, reserved_by) from _additions where session = v_session order by position
        )
    );
end $$;


-- Replaces the cover unless p_cover is null, and adds those of p_items, [[id, JSON text]], whose ids are new. Returns
-- false, and changes nothing, if the session's items would then have more than p_bytes.
-- Locks: the session's row.
create or replace function add_to_session(p_owner text, p_session_id text, p_cover json, p_items jsonb, p_bytes int)
returns boolean
language plpgsql as $$
declare
    v_session bigint := lock_session(p_owner, p_session_id);
begin
    if coalesce((select sum(octet_length(item)) from _additions where session = v_session), 0)
       + coalesce((select sum(octet_length(given ->> 1)) from jsonb_array_elements(p_items) given), 0) > p_bytes
    then
        return false;
    end if;
    v_session := ensure_session(p_owner, p_session_id);
    update _sessions set cover = p_cover where key = v_session and p_cover is not null;
    insert into _additions (session, id, item)
    select v_session, given ->> 0, given ->> 1 from jsonb_array_elements(p_items) with ordinality each (given, number)
    order by number
    on conflict do nothing;
    return true;
end $$;


-- Returns whether it had any of these ids.
-- Locks: their rows.
create or replace function drop_additions(p_owner text, p_session_id text, p_ids jsonb) returns boolean
language plpgsql as $$
declare
    v_session bigint := session_key(p_owner, p_session_id);
begin
    delete from _additions where session = v_session and id = any(array(select jsonb_array_elements_text(p_ids)));
    return found;
end $$;


-- Reserves all the items under p_name, unless the session has a reservation. Returns the name of the one that it then
-- has, whether that is so old that its request must have died, and the items if it is p_name's.
-- Locks: the session's row.
create or replace function reserve_additions(p_owner text, p_session_id text, p_name text) returns json
language plpgsql as $$
declare
    v_session bigint := lock_session(p_owner, p_session_id);
    v_name text;
    v_at timestamptz;
begin
    select reserved_by, reserved_at into v_name, v_at from _additions
    where session = v_session and reserved_by is not null limit 1;
    if not found then
        update _additions set reserved_by = p_name, reserved_at = clock_timestamp() where session = v_session;
    end if;
    return json_build_object(
        'name', coalesce(v_name, p_name), 'has_lapsed', (v_at < clock_timestamp() - interval '1 minute') is true,
        'items', array(select item from _additions where session = v_session and reserved_by = p_name order by position)
    );
end $$;


-- Deletes the items that are reserved under p_name if a turn has them, or else frees them. Returns whether it found any.
-- Locks: the session's row.
create or replace function end_reservation(p_owner text, p_session_id text, p_name text, p_is_used boolean)
returns boolean
language plpgsql as $$
declare
    v_session bigint := lock_session(p_owner, p_session_id);
begin
    if p_is_used then
        delete from _additions where session = v_session and reserved_by = p_name;
    else
        update _additions set reserved_by = null, reserved_at = null where session = v_session and reserved_by = p_name;
    end if;
    return found;
end $$;
