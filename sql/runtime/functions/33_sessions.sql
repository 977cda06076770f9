-- Which sessions there are, and in which order their turns run.
--
-- A turn gets its position under its session's lock, so a session's positions are committed in order. That is its key,
-- unless it was admitted later. Then _invocations.position has it, and is 0 until then.
-- _sessions has a row for each session that has had a turn placed, until its last invocation is purged.


-- Marks the sessions of these rows, which have just got their places, as used, and tells whoever follows them.
-- The caller holds the sessions' locks.
-- Locks: rows of _sessions.
create or replace function note_turns(p_rows _queue[], p_sender text) returns void
language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
    v_row _queue;
    v_owners text[];
    v_sessions text[];
    v_hints text[];
    v_blocked _queue[] := '{}';
begin
    foreach v_row in array p_rows loop
        if v_row.session_id is not null and v_row.state <> 'delayed' then
            v_owners := v_owners || v_row.owner;
            v_sessions := v_sessions || v_row.session_id;
            v_hints := v_hints || ('s' || session_lock(v_row.owner, v_row.session_id));
            if v_row.state = 'blocked' then
                v_blocked := v_blocked || v_row;
            end if;
        end if;
    end loop;
    if v_hints is null then
        return;
    end if;
    insert into _sessions (owner, session_id, created_at, used_at)
    select distinct owner, session_id, v_now, v_now from unnest(v_owners, v_sessions) placed (owner, session_id)
    on conflict (session_id, owner) do update set used_at = excluded.used_at;
    foreach v_row in array v_blocked loop
        -- A head behind it, which a later request of the batch has become, would never let it go.
        perform from _queue
        where session_id = v_row.session_id and owner = v_row.owner and is_head(state) and position + 0 <= v_row.position;
        continue when found;
        if exists (select from _queue where key = v_row.key) then  -- or a later request has interrupted it
            -- See lock_unfinished_of(). The worker sends the batch again, as it does after a lock.
            raise serialization_failure using message = 'a session was erased while a turn was placed behind its head';
        end if;
    end loop;
    perform send_hint('turns', p_sender, v_hints);
end $$;


-- A session's invocations, with the position 0 for those that have none yet. Only _invocations_in_turn has these
-- expressions, so no plan can choose the index by owner and walk all of the owner's invocations.
create or replace function turns_of(p_owner text, p_session_id text) returns table (key bigint, "position" bigint)
language sql stable as $$
    select key, coalesce(position, key) from _invocations where session_id || '' = p_session_id and owner || '' = p_owner
$$;


-- What a session's stream follows next: the turns from a position on. `hint` is how hints name the session, and
-- `used_at` changes with each further turn.
-- Locks: none.
create or replace function read_next_turns(p_owner text, p_session_id text, p_from bigint, p_limit int) returns json
language plpgsql stable as $$
begin
    return json_build_object(
        'hint', session_lock(p_owner, p_session_id),
        'used_at', (select used_at from _sessions where session_id = p_session_id and owner = p_owner),
        'turns', array(
            select json_build_object(
                'key', t.key, 'position', t.position, 'id', s.id, 'last_event_id', s.last_event_id,
                'ended', s.finished_at is not null
            )
            from (
                select * from turns_of(p_owner, p_session_id) where position >= greatest(p_from, 1)
                order by position limit p_limit
            ) t,
            lateral (select id, last_event_id, finished_at from _standings where key = t.key limit 1) s
            order by t.position
        )
    );
end $$;


-- Which of these sessions, [[owner, session_id, used_at]], have been used since, by their places in the list.
-- Locks: none.
create or replace function read_session_progress(p_known jsonb) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select ordinality - 1 from jsonb_array_elements(p_known) with ordinality known
        where (value ->> 2)::timestamptz is distinct from
              (select used_at from _sessions where session_id = value ->> 1 and owner = value ->> 0)
    );
end $$;


-- For each of these sessions, [[owner, session_id]], its latest p_limit turns, last first, with the tags that the
-- protocols know them by.
-- Locks: none.
create or replace function read_recent_turns(p_sessions jsonb, p_limit int) returns json[]
language plpgsql stable as $$
begin
    return array(
        select to_json(array(
            select json_build_object(
                'key', t.key, 'id', id, 'agent', agent, 'ending', (select status from _results where key = t.key),
                'protocol', metadata ->> 'protocol', 'said', metadata ->> 'protocol.said',
                'request', metadata ->> 'protocol.request'
            )
            from (select * from turns_of(named ->> 0, named ->> 1) order by position desc limit p_limit) t,
            lateral (select id, agent, metadata from _invocations where key = t.key limit 1) i
            order by t.position desc
        ))
        from jsonb_array_elements(p_sessions) with ordinality given (named, number)
        order by number
    );
end $$;
