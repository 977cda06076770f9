-- What the routes and the commands for conversations read. Nothing here takes a lock.


-- This schema's part of a session's summary; null if it has no such session.
create or replace function summarize_transcript(p_owner text, p_session_id text) returns jsonb
language plpgsql stable as $$
declare
    v_session _sessions;
    v_first_at timestamptz;
    v_open bigint;
begin
    select key, used_at into v_session.key, v_session.used_at from _sessions
    where session_id = p_session_id and owner = p_owner;
    v_first_at := created_at from _items where session = v_session.key order by position limit 1;
    v_open := count(*) filter (where answered_by is null) from _interrupts where session = v_session.key;
    return case when v_session.key is not null then jsonb_build_object(
        'is_empty', v_first_at is null and v_open = 0,
        'created_at', least(v_first_at, v_session.used_at), 'used_at', v_session.used_at, 'interrupts', v_open,
        'first_message', (
            select item from (select item::text from _items where session = v_session.key order by position limit 8) first
            where item ~ '"role": ?"user"' limit 1
        )
    ) end;
end $$;


-- A session's last items before a position, last first: at most p_limit, and no more once they have passed p_bytes.
-- Also whether there are earlier ones, and when and by which turn the first that it returns was stored.
create or replace function read_transcript(p_owner text, p_session_id text, p_before bigint, p_limit int, p_bytes int)
returns json
language plpgsql stable as $$
declare
    v_session bigint := session_key(p_owner, p_session_id);
    v_item record;
    v_items json[] := '{}';
    v_written_at timestamptz;
    v_written_by text;
    v_has_earlier boolean := false;
begin
    for v_item in
        select position, created_at, turn, item from _items where session = v_session and position < p_before
        order by position desc limit p_limit + 1
    loop
        v_has_earlier := cardinality(v_items) = p_limit or p_bytes <= 0;
        exit when v_has_earlier;
        if v_written_at is null then
            v_written_at := v_item.created_at;
            v_written_by := v_item.turn;
        end if;
        v_items := v_items || json_build_array(v_item.position, v_item.item::text);
        p_bytes := p_bytes - octet_length(v_items[cardinality(v_items)]::text);
    end loop;
    return json_build_object(
        'items', v_items, 'has_earlier', v_has_earlier, 'written_at', v_written_at, 'written_by', v_written_by
    );
end $$;


-- The open questions of a session, of an owner or, with neither, of everybody: at least the p_limit oldest from p_from
-- on, in no order.
create or replace function open_interrupts(p_owner text, p_session_id text, p_from _interrupts, p_limit int)
returns setof _interrupts
language plpgsql stable as $$
declare
    v_at timestamptz := coalesce(p_from.asked_at, '-infinity');
    v_session bigint := session_key(p_owner, p_session_id);
begin
    if p_session_id is not null then
        return query select * from _interrupts
        where session = v_session and answered_by || '' is null
          and (asked_at, session, id) >= (v_at, p_from.session, p_from.id);
    elsif p_owner is null then
        return query select * from _interrupts
        where answered_by is null and agent >= '' and (asked_at, session, id) >= (v_at, p_from.session, p_from.id)
        order by asked_at fetch first (p_limit) rows with ties;
    else
        return query (
            select * from _interrupts
            where answered_by is null and owner = p_owner and (asked_at, session, id) >= (v_at, p_from.session, p_from.id)
            order by asked_at fetch first (p_limit) rows with ties
        ) union all (
            select * from _interrupts i  -- format 1 wrote no owner
            where answered_by is null and owner is null and (asked_at, session, id) >= (v_at, p_from.session, p_from.id)
              and (select owner from _sessions where key = i.session) = p_owner
        );
    end if;
end $$;


-- One page of those, and where the next begins. It ends once their values have passed p_bytes.
create or replace function list_interrupts(p_owner text, p_session_id text, p_from jsonb, p_limit int, p_bytes int)
returns json
language plpgsql stable as $$
declare
    v_asked _interrupts;
    v_page json[] := '{}';
begin
    for v_asked in
        select * from open_interrupts(p_owner, p_session_id, jsonb_populate_record(null::_interrupts, p_from), p_limit + 1)
        order by asked_at, session, id
    loop
        if cardinality(v_page) = p_limit or p_bytes <= 0 then
            return json_build_object('interrupts', v_page, 'next', json_build_object(
                'asked_at', v_asked.asked_at, 'session', v_asked.session, 'id', v_asked.id
            ));
        end if;
        v_page := v_page || json_build_object(
            'id', v_asked.id, 'value', coalesce(v_asked.value::text, 'null'), 'session_id', session_id, 'owner', owner,
            'invocation_id', nullif(split_part(v_asked.asked_by, ':', 2), ''), 'agent', nullif(v_asked.agent, ''),
            'approver', v_asked.approver, 'created_at', v_asked.asked_at
        ) from _sessions where key = v_asked.session;
        p_bytes := p_bytes - octet_length(v_page[cardinality(v_page)]::text);
    end loop;
    return json_build_object('interrupts', v_page, 'next', null);
end $$;


create or replace function count_open_interrupts() returns bigint
language plpgsql stable as $$
begin
    return count(*) from _interrupts where answered_by is null and agent >= '';
end $$;


-- One page of an actor's memories, newest first from p_from on, and where the next begins.
create or replace function list_memories(p_owner text, p_actor text, p_from jsonb, p_limit int) returns json
language plpgsql stable as $$
declare
    v_at timestamptz := coalesce(p_from ->> 'created_at', 'infinity');
    v_found json[] := array(
        select to_json(memory) from (
            select id, actor, content, created_at, updated_at from _memories
            where actor = p_actor and owner = p_owner and (created_at, id) <= (v_at, (p_from ->> 'id')::uuid)
            order by created_at desc fetch first (p_limit + 1) rows with ties
        ) memory
        order by created_at desc, id desc
    );
begin
    return json_build_object('memories', v_found[: p_limit], 'next', v_found[p_limit + 1]);
end $$;
