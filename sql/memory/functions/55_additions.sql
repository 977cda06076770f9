-- What a client adds to a session between its turns: a cover that describes it, and items for the next turn's input.
-- The items stay out of the transcript, since only the handler can say whether its caller is trusted with them.


-- The cover, and the items in the order in which they came, each with its id.
-- Locks: none.
create or replace function read_additions(p_owner text, p_session_id text) returns json
language plpgsql stable as $$
declare
    v_session bigint := session_key(p_owner, p_session_id);
begin
    return json_build_object(
        'cover', (select cover::text from _sessions where key = v_session),
        'items', array(select json_build_array(id, item) from _additions where session = v_session order by position)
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
