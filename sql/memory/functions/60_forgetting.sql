-- This schema's part in deleting a session and in erasing an owner. The runtime schema calls it, in the transaction in
-- which it has stopped the handlers that could write here.


-- Returns whether there was such a session.
-- Locks: its row.
create or replace function forget_session(p_owner text, p_session_id text) returns boolean
language plpgsql as $$
begin
    return delete_session(lock_session(p_owner, p_session_id))::boolean;
end $$;


-- Deletes up to p_limit of an owner's sessions and ten times as many memories; with null, all. Returns whether it found
-- any.
-- Locks: their rows.
create or replace function forget_owner(p_owner text, p_limit int) returns boolean
language plpgsql as $$
declare
    v_sessions bigint[] := array(
        select key from _sessions
        where key = any(array(
            select key from _sessions where owner = p_owner and isfinite(used_at)
            union all
            select key from _sessions where owner || '' = p_owner and used_at is null
            limit p_limit
        ))
        order by key for update
    );
begin
    perform delete_format_1_threads(v_sessions::text[]);
    delete from _sessions where key = any(v_sessions);
    delete from _memories where id = any(array(
        select id from _memories where owner = p_owner and isfinite(updated_at) limit 10 * p_limit
    ));
    return found or cardinality(v_sessions) > 0;
end $$;


-- Returns whether the actor had it.
-- Locks: its row.
create or replace function forget_memory(p_owner text, p_actor text, p_id uuid) returns boolean
language plpgsql as $$
begin
    return delete_memory(p_owner, jsonb_build_object('actor', p_actor, 'id', p_id))::boolean;
end $$;


-- When a session was last written to. That stays true until the commit.
-- Locks: its row.
create or replace function last_use_of(p_owner text, p_session_id text) returns timestamptz
language plpgsql as $$
declare
    v_session bigint := lock_session(p_owner, p_session_id);
begin
    return greatest(used_at, (select created_at from _items where session = v_session order by position desc limit 1))
    from _sessions where key = v_session;
end $$;
