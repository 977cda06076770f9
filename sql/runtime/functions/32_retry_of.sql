-- A new invocation that goes on from one that failed or was cancelled. It gets copies, and the old one stays as it ended.


-- The first of a line of retries.
create or replace function origin_of(p_key bigint) returns jsonb
language plpgsql stable as $$
begin
    return coalesce(
        (select origin from _invocations where key = p_key and origin ->> 'version' is not null),
        (select coalesce(origin, jsonb_build_object('key', key, 'id', id)) from _invocations where key = p_key)
        || jsonb_build_object('version', (select version from _attempts where key = p_key and attempt = 1))
    );
end $$;


-- Copies what the old invocation had achieved: its steps, checkpoints, sleeps, signals and steering, and the children
-- that have completed or are still running detached. The other children are spawned anew. A wait for a signal begins
-- anew too, unless it got one, or timed out and the handler went on to store a step.
-- Locks: the rows of detached children.
create or replace function inherit(p_new bigint, p_old bigint) returns void
language plpgsql as $$
declare
    v_owner text := owner from _invocations where key = p_old;
    v_last_step timestamptz := max(created_at) from _steps where key = p_old;
    v_entry _waits;
    v_child bigint;
    v_done jsonb;  -- the topics of the children that have completed, as keys
begin
    insert into _steps (key, created_at, attempt, name, result)
    select p_new, created_at, 0, name, result from _steps where key = p_old;
    insert into _scratch (key, number, data) select p_new, number, data from _scratch where key = p_old;
    insert into _letters (key, id, sent_at, number, http_status, bytes, topic, value)
    select p_new, id, sent_at, number, http_status, bytes, topic, value
    from _letters where key = p_old and coalesce(http_status, 200) = 200
    union all
    -- A worker finds letters by their numbers, so one that is left out must leave no gap.
    select p_new, id, sent_at, number, null, 0, 'void', null from _letters where key = p_old and http_status <> 200;
    update _queue set last_letter = coalesce((select max(number) from _letters where key = p_new), 0) where key = p_new;
    v_done := coalesce(jsonb_object_agg(topic, true), '{}') from _letters where key = p_new and http_status = 200;

    for v_entry in select * from _waits where key = p_old loop
        if v_entry.child is not null and not v_done ? ('child:' || v_entry.child) then
            v_child := (select key from invocation_by_id(v_entry.child, v_owner));
            update _queue set parent = p_new
            where key = v_child and parent + 0 = p_old and is_detached and state::text <> 'stopping';
            if not found then
                continue when not exists (select from _results where key = v_child and http_status = 200);
                perform send_result(p_new, v_child);
            end if;
            v_entry.round := null;
            v_entry.letter := null;
        elsif v_entry.id ^@ 'signal:' and v_entry.letter is null then
            continue when (v_entry.round is not null and v_entry.until < v_last_step) is not true;
        end if;
        v_entry.key := p_new;
        v_entry.attempt := 0;
        insert into _waits select v_entry.*;
    end loop;
end $$;
