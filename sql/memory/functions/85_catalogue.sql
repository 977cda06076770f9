-- This schema's part in making up for what format 1 did not store. See the runtime schema's 87_catalogue.sql.


-- Dates a batch of sessions by their last items. Returns whether it found any.
-- Locks: their rows.
create or replace function date_sessions(p_limit int) returns boolean
language plpgsql as $$
begin
    update _sessions s
    set used_at = coalesce(
        (select created_at from _items where session = s.key order by position desc limit 1), to_timestamp(1)
    )
    where key = any(array(select key from _sessions where used_at is null limit p_limit));
    return found;
end $$;


-- Takes what one turn asked, [{id, value}], and the id that it answered. Turns come in any order, and the latest to name
-- an id decides whether it is open. An adapter's ids are 24 hex digits; it has recorded which are open, but no values.
-- Locks: the session's row.
create or replace function adopt_interrupts(
    p_owner text, p_session_id text, p_turn text, p_at timestamptz, p_asked jsonb, p_answered text
) returns void
language plpgsql as $$
declare
    v_each record;
    v_session bigint := lock_session(p_owner, p_session_id);
begin
    for v_each in
        select question ->> 'id' as id, (question -> 'value')::json as value, null as answered_by
        from jsonb_path_query(p_asked, '$[*] ? (@.id.type() == "string")') question
        union all
        select p_answered, null, p_turn where p_answered is not null
    loop
        if v_each.id ~ '^[0-9a-f]{24}$' then
            update _interrupts set value = v_each.value, owner = p_owner, asked_by = p_turn, asked_at = p_at
            where session = v_session and id = v_each.id and asked_by is null and v_each.answered_by is null;
        elsif length(v_each.id) <= 512 then
            insert into _sessions (owner, session_id, used_at) values (p_owner, p_session_id, p_at) on conflict do nothing;
            insert into _interrupts as stored (
                session, id, name, answered_by, value, owner, asked_by, asked_at, is_handwritten
            )
            values (
                session_key(p_owner, p_session_id), v_each.id, '', v_each.answered_by, v_each.value, p_owner, p_turn,
                p_at, true
            )
            on conflict (session, id) do update
            set answered_by = excluded.answered_by, value = excluded.value, asked_by = p_turn, asked_at = p_at
            where stored.asked_at < p_at and p_turn not in (stored.asked_by, coalesce(stored.answered_by, ''));
        end if;
    end loop;
end $$;
