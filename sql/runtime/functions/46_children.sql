-- Children: invocations that a handler starts. Each is stored in one commit with its parent's journal entry, under the
-- parent's fence, so a parent that has ended has no child that its end did not see.


-- The sessions that an invocation and its unfinished ancestors hold. A child in one of them would wait for ever.
create or replace function sessions_of_line(p_key bigint) returns text[]
language plpgsql stable as $$
declare
    v_session_id text;
    v_sessions text[] := '{}';
begin
    while p_key is not null loop
        select parent, session_id into p_key, v_session_id from _queue where key = p_key;
        v_sessions := v_sessions || v_session_id;
    end loop;
    return v_sessions;
end $$;


-- Stores the children, [{entry, is_detached, request}], that the parent's journal does not have yet. Gives the attempts
-- that it started, why it refused some by their entries' ids, and how many invocations their on_busy cancelled.
-- The caller holds the parent's row and the children's sessions.
create or replace function spawn_children(
    p_parent _queue, p_spawns jsonb, p_worker text, p_token bigint, p_slots int,
    out p_claims jsonb, out p_refusals jsonb, out p_cancelled int
)
language plpgsql as $$
declare
    v_held text[];
    v_family jsonb;
    v_requests jsonb;
    v_entries jsonb[];
    v_reply json;
    v_stored jsonb;
begin
    p_claims := '[]';
    p_refusals := '{}';
    p_cancelled := 0;
    if p_spawns = '[]' then
        return;
    end if;
    v_held := sessions_of_line(p_parent.key);
    v_family := jsonb_build_object('parent', key, 'parent_id', id, 'depth', p_parent.depth + 1)
    from _invocations where key = p_parent.key;

    select jsonb_agg(request || v_family || jsonb_build_object('is_detached', is_detached) order by ordinality)
               filter (where not is_held),
           array_agg(entry order by ordinality) filter (where not is_held),
           coalesce(jsonb_object_agg(entry ->> 'id', 'ancestral') filter (where is_held), '{}')
    into v_requests, v_entries, p_refusals
    from rows from (jsonb_to_recordset(p_spawns) as (entry jsonb, is_detached boolean, request jsonb)) with ordinality,
    lateral (select (request ->> 'session_id' = any(v_held)) is true) h (is_held)
    where (select true from _waits where key = p_parent.key and id = entry ->> 'id') is null;
    if v_requests is null then
        return;
    end if;

    v_reply := accept_invocations(v_requests, p_worker, p_token, p_slots, false);
    p_claims := v_reply -> 'claims';
    p_cancelled := v_reply ->> 'cancelled';
    select coalesce(jsonb_agg(entry) filter (where verdict = 'created'), '[]'),
           p_refusals || coalesce(jsonb_object_agg(entry ->> 'id', verdict) filter (where verdict <> 'created'), '{}')
    into v_stored, p_refusals
    from rows from (unnest(v_entries), json_to_recordset(v_reply -> 'receipts') as (verdict text)) r (entry, verdict);
    perform write_entries(p_parent.key, p_parent.attempt, v_stored);
    update _queue set has_children = true where key = p_parent.key and not has_children;
end $$;


create or replace function send_result(p_parent bigint, p_child bigint) returns void
language plpgsql as $$
begin
    insert into _letters (key, topic, http_status, value, bytes)
    select p_parent, 'child:' || (select id from _invocations where key = p_child), http_status, result,
           coalesce(octet_length(result::text), 0)
    from _results where key = p_child;
end $$;


-- Follows the insert of these invocations' results, however they ended: tells their parents, sends their notices, and has
-- their children cancelled. That only leaves word, and locks no other row. The caller holds these rows, still in _queue.
create or replace function after_results(p_keys bigint[]) returns void
language plpgsql as $$
declare
    v_child record;
    v_parents bigint[];
begin
    for v_child in select key, parent from _queue where key = any(p_keys) and parent + 0 is not null loop
        perform send_result(v_child.parent, v_child.key);
        v_parents := v_parents || v_child.parent;
    end loop;
    perform announce_letters(v_parents);
    perform send_notices(p_keys);

    insert into _cancel_requests (key)
    select key from _queue where parent = any(p_keys) and not is_detached and state::text <> 'stopping';
    if found then
        perform send_hint('chores');
    end if;
end $$;
