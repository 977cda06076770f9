-- Listing and loading sessions. Nothing here takes a lock.
--
-- Either schema may know a session that the other does not: retention leaves only its transcript, and a hand-written
-- agent may have only invocations. Each schema has a table _sessions, and the later of their two times counts.


-- The first p_limit sessions of one schema, most recently used first, from p_from on: {used_at, session_id, owner}.
-- A null owner means all. Each comes with its time in the other schema.
create or replace function latest_sessions(p_table text, p_other text, p_owner text, p_from _sessions, p_limit int)
returns table (used_at timestamptz, session_id text, owner text, elsewhere timestamptz)
language plpgsql stable as $$
begin
    return query execute format(
        'select used_at, session_id, owner,
                (select used_at from %s where session_id = s.session_id and owner = s.owner) as other
         from %s s
         where ($1 is null or owner = $1) and used_at <= $2 and (used_at, session_id, owner) <= ($2, $3, $4)
         order by used_at desc, session_id desc, owner desc limit $5',
        p_other, p_table
    ) using p_owner, coalesce(p_from.used_at, 'infinity'), p_from.session_id, p_from.owner, p_limit;
end $$;


-- The invocation that holds a session, whether it runs, waits or is about to start.
create or replace function head_of(p_owner text, p_session_id text) returns _queue
language sql stable as $$
    select * from _queue where session_id = p_session_id and owner = p_owner and is_head(state) and state <> 'stopping'
$$;


-- What is shown of a session in a list; null if nothing is stored for it. `opening` is the start of the JSON text in
-- which its first user's message is, without the data of its files, and `bytes` is the whole size of that.
create or replace function summarize_session(p_owner text, p_session_id text) returns jsonb
language plpgsql stable as $$
declare
    v_own _sessions := s from _sessions s where session_id = p_session_id and owner = p_owner;
    v_first bigint := key from turns_of(p_owner, p_session_id) where position > 0 order by position limit 1;
    v_kept jsonb;
    v_opening text;
begin
    execute format('select %s($1, $2)', in_memory('summarize_transcript')) into v_kept using p_owner, p_session_id;
    if v_first is null and coalesce(v_kept -> 'is_empty', 'true')::boolean then
        return null;
    end if;
    v_opening := coalesce(v_kept ->> 'first_message', (select input::text from _invocations where key = v_first));
    return jsonb_build_object(
        'owner', p_owner, 'session_id', p_session_id,
        'created_at', coalesce(least(v_own.created_at, (v_kept ->> 'created_at')::timestamptz), now()),
        'updated_at', coalesce(greatest(v_own.used_at, (v_kept ->> 'used_at')::timestamptz), now()),
        'active_invocation_id', (select id from _invocations where key = (head_of(p_owner, p_session_id)).key),
        'interrupts', coalesce(v_kept -> 'interrupts', '0'),
        'opening', left(regexp_replace(v_opening, ';base64,[A-Za-z0-9+/=]*', '', 'g'), 32768),
        'bytes', coalesce(octet_length(v_opening), 0)
    );
end $$;


-- One page of sessions, and where the next begins. It reads twice the page from each schema, and stops where the
-- first of them ran out, or once it has read 4 MiB for titles. So a page may be short.
create or replace function list_sessions(p_owner text, p_from jsonb, p_limit int) returns json
language plpgsql stable as $$
declare
    v_from _sessions := jsonb_populate_record(null::_sessions, p_from);
    v_reach int := 2 * p_limit + 1;
    v_seen record;
    v_summary jsonb;
    v_sessions jsonb[] := '{}';
    v_bytes bigint := 0;
begin
    for v_seen in
        select * from (
            select *, (elsewhere > used_at) is not true as counts
            from latest_sessions('_sessions', in_memory('_sessions'), p_owner, v_from, v_reach) with ordinality
            union all
            select *, (elsewhere >= used_at) is not true
            from latest_sessions(in_memory('_sessions'), '_sessions', p_owner, v_from, v_reach) with ordinality
        ) both_schemas
        order by used_at desc, session_id collate "C" desc, owner collate "C" desc, ordinality desc
    loop
        if v_seen.ordinality = v_reach or v_seen.counts and (cardinality(v_sessions) = p_limit or v_bytes > 4194304) then
            return json_build_object('sessions', v_sessions, 'next', json_build_object(
                'used_at', v_seen.used_at, 'session_id', v_seen.session_id, 'owner', v_seen.owner
            ));
        elsif v_seen.counts then
            v_summary := summarize_session(v_seen.owner, v_seen.session_id);
            continue when v_summary is null;
            v_sessions := v_sessions || v_summary;
            v_bytes := v_bytes + (v_summary -> 'bytes')::bigint;
        end if;
    end loop;
    return json_build_object('sessions', v_sessions, 'next', null);
end $$;


-- What a turn was asked and has said: its result if that is a chat's, and otherwise its events of the type message.
create or replace function describe_turn(p_key bigint, p_position bigint) returns json
language plpgsql stable as $$
begin
    return json_build_object(
        'position', p_position, 'retry_of', retry_of, 'http_status', http_status, 'input', input::text,
        'result', chat.result,
        'is_retried_next', status in ('failed', 'cancelled') and s.id is not distinct from (
            select retry_of from _invocations where key = (
                select key from turns_of(s.owner, s.session_id) where position > p_position order by position limit 1
            )
        ),
        'events', array(
            select json_build_object('id', id, 'attempt', attempt, 'type', type, 'data', data::text) from _events
            where key = p_key and type = 'message' and chat.result is null order by id
        )
    )
    from _standings s,
    lateral (select case when status = 'completed' and result::text ~ '^\{"output": ?\[' then result::text end) chat (result)
    where key = p_key;
end $$;


-- A session's turns up to a position, last first: at most p_limit, and no more once they have passed p_bytes. Also the
-- position of the turn before those, if there is one.
create or replace function read_turns(p_owner text, p_session_id text, p_until bigint, p_limit int, p_bytes int)
returns json
language plpgsql stable as $$
declare
    v_turn record;
    v_turns json[] := '{}';
begin
    for v_turn in
        select * from turns_of(p_owner, p_session_id) where position between 1 and p_until
        order by position desc limit p_limit + 1
    loop
        if cardinality(v_turns) = p_limit or p_bytes <= 0 then
            return json_build_object('turns', v_turns, 'earlier', v_turn.position);
        end if;
        v_turns := v_turns || describe_turn(v_turn.key, v_turn.position);
        p_bytes := p_bytes - octet_length(v_turns[cardinality(v_turns)]::text);
    end loop;
    return json_build_object('turns', v_turns, 'earlier', null);
end $$;


-- The inputs of the unfinished turns that the transcript does not have yet: at most 20, and no more once they have
-- passed p_bytes.
create or replace function unrecorded_inputs(p_head _queue, p_head_is_recorded boolean, p_bytes int) returns text[]
language plpgsql stable as $$
declare
    v_key bigint;
    v_inputs text[] := '{}';
begin
    for v_key in
        select p_head.key where not p_head_is_recorded
        union all (
            select key from _queue where session_id = p_head.session_id and owner = p_head.owner and state = 'blocked'
            order by position limit 19
        )
    loop
        v_inputs := v_inputs || array(select input::text from _invocations where key = v_key and retry_of is null);
        exit when octet_length(array_to_string(v_inputs, '')) > p_bytes;
    end loop;
    return v_inputs;
end $$;


-- A session's summary, its open interrupts, and the last p_limit items of its transcript before a position, all as of
-- one moment; null if nothing is stored for it. `stream_at` is the position and event id after which its stream has
-- what the transcript does not.
create or replace function read_session(p_owner text, p_session_id text, p_before bigint, p_limit int, p_bytes int)
returns json
language plpgsql stable as $$
declare
    v_summary jsonb := summarize_session(p_owner, p_session_id);
    v_head _queue := head_of(p_owner, p_session_id);
    v_transcript json;
    v_interrupts json;
    v_head_is_recorded boolean;
begin
    if v_summary is null then
        return null;
    end if;
    execute format('select %s($1, $2, $3, $4, $5)', in_memory('read_transcript'))
    into v_transcript using p_owner, p_session_id, p_before, p_limit, p_bytes;
    execute format('select %s($1, $2, null, 1000, $3)', in_memory('list_interrupts'))
    into v_interrupts using p_owner, p_session_id, p_bytes;
    v_head_is_recorded := (v_head.started_at < (v_transcript ->> 'written_at')::timestamptz) is true;
    return json_build_object(
        'summary', v_summary, 'transcript', v_transcript, 'interrupts', v_interrupts -> 'interrupts',
        'unrecorded', unrecorded_inputs(v_head, v_head_is_recorded, p_bytes),
        'stream_at', json_build_array(
            coalesce(
                v_head.position,
                (select min(position) from _queue where session_id = p_session_id and owner = p_owner and state = 'blocked'),
                (select position + 1 from turns_of(p_owner, p_session_id) order by position desc limit 1),
                0
            ),
            coalesce((
                -- Only an adapter stores each message before its event.
                select id from _events
                where v_head_is_recorded and v_transcript ->> 'written_by' is not null and key = v_head.key
                  and type = 'message'
                order by id desc limit 1
            ), 0)
        )
    );
end $$;
