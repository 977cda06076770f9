-- This schema's part in making up for what format 1 did not store. See the runtime schema's 87_catalogue.sql.


-- Dates a batch of sessions by their last items. Returns whether it found any.
-- Locks: their rows.
create or replace function date_sessions(p_limit int) returns boolean
language plpgsql as $$
begin
    update _sessions s
    set used_at = coalesce(
        (select created_at from _items where session = s.key order by position desc limit 1), 'epoch'::timestamptz + '1 s'
    )
    where key = any(array(select key from _sessions where used_at is null limit p_limit));
    return found;
end $$;


-- Takes what one turn asked, [{id, value}], and the id that it answered. Turns come newest first, so what is on record
-- already stands. An adapter's ids are 24 hex digits, and it has recorded those that are still open.
-- Locks: the session's row.
create or replace function adopt_interrupts(
    p_owner text, p_session_id text, p_turn text, p_at timestamptz, p_asked jsonb, p_answered text
) returns void
language plpgsql as $$
declare
    v_each record;
begin
    for v_each in
        select question ->> 'id' as id, question -> 'value' as value, null as answered_by
        from jsonb_path_query(p_asked, '$[*] ? (@.id.type() == "string")') question
        union all
        select p_answered, null, p_turn where p_answered is not null
    loop
        if v_each.id !~ '^[0-9a-f]{24}$' and length(v_each.id) <= 512 then
            insert into _sessions (owner, session_id, used_at) values (p_owner, p_session_id, p_at) on conflict do nothing;
            insert into _interrupts (session, id, name, answered_by, is_handwritten)
            values (session_key(p_owner, p_session_id), v_each.id, '', v_each.answered_by, true)
            on conflict do nothing;
        end if;
        update _interrupts set value = v_each.value::json, owner = p_owner, asked_by = p_turn, asked_at = p_at
        where session = session_key(p_owner, p_session_id) and id = v_each.id and asked_by is null
          and answered_by is null and v_each.answered_by is null;
    end loop;
end $$;
