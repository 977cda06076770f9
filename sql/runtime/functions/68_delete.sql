-- Deleting an invocation or a session on request, and sessions that nobody has used for long.


-- Deletes invocations in any state. A handler that still runs has lost its row, and so can write nothing more. The
-- caller sees to it that no session is left without its head.
-- Locks: rows.
create or replace function delete_in_any_state(p_keys bigint[]) returns void
language plpgsql as $$
declare
    v_hints text[];
begin
    with gone as (
        delete from _queue where key = any(array(select key from _queue where key = any(p_keys) order by key for update))
        returning key, last_event_id, state
    )
    -- A large erasure would flood every listener. The poll tells whoever follows one that has not started.
    select array_agg(key || ':' || last_event_id + 1) filter (where is_head(state)) into v_hints from gone;
    delete from _letters where key = any(p_keys) and number is null;
    perform delete_stored(p_keys);
    if v_hints is not null then
        perform send_hint('ended', '-', v_hints);
        perform send_hint('ready');  -- a place under a cap may have come free
    end if;
end $$;


-- These invocations and their descendants, which were told what they were. A child stays, with its own children, if it
-- has a session of its own or is detached and unfinished.
create or replace function with_descendants(p_keys bigint[]) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        with recursive family as (
            select key, id, owner from _invocations where key = any(p_keys)
            union all
            select child.* from family f, lateral (
                select key, id, owner from _invocations c
                where parent_id = f.id and key > f.key and owner || '' = f.owner and session_id is null
                  and (select is_detached from _queue where key = c.key) is not true
                offset 0
            ) child
        )
        select key from family
    );
end $$;


-- Cancels these invocations' descendants, and deletes one batch of them all and their notices, newest first. Its verdict
-- is deleted, or more if it must be called again. It deletes nothing if that is winding_down, because a handler has yet
-- to stop or a notice to be tried, which p_now overrides; or unreported, because on_finish has yet to succeed.
-- Locks: rows.
create or replace function delete_family(p_keys bigint[], p_now boolean) returns text
language plpgsql as $$
declare
    v_keys bigint[] := with_descendants(p_keys);
    v_batch bigint[];
    v_is_busy boolean;
    v_is_unreported boolean;
begin
    -- Until a parent has been cancelled, it may spawn another.
    while cancel_invocations(array(select key from _queue where key = any(v_keys))) > 0 loop
        v_keys := with_descendants(p_keys);
    end loop;
    v_keys := v_keys || array(select key from _invocations where subject = any(v_keys));
    select bool_or(state::text <> 'waiting'), bool_or(agent = 'agentkit.on_finish') into v_is_busy, v_is_unreported
    from _queue where key = any(v_keys);
    if (v_is_busy or v_is_unreported) and not p_now then
        return 'winding_down';
    elsif v_is_unreported and (select has_on_finish from _agent) then
        return 'unreported';
    end if;
    v_batch := within_rows(array(select unnest(v_keys) order by 1 desc limit 1000), 10000);
    perform delete_in_any_state(v_batch);
    return case when cardinality(v_batch) < cardinality(v_keys) then 'more' else 'deleted' end;
end $$;


-- Its verdict is unknown, unfinished, or that of delete_family().
-- Locks: its session, then rows.
create or replace function delete_invocation(p_id uuid, p_owner text, p_now boolean) returns text
language plpgsql as $$
declare
    v_found _invocations := i from invocation_by_id(p_id, p_owner) i where agent is distinct from 'agentkit.on_finish';
    v_verdict text;
begin
    if v_found.key is null then
        return 'unknown';
    elsif not exists (select from _results where key = v_found.key) then
        return 'unfinished';
    end if;
    if p_now then
        perform lock_sessions(array[v_found.key]);
        perform vacate_queue(array[v_found.key]);
    end if;
    v_verdict := delete_family(array[v_found.key], p_now);
    perform drop_if_empty(p_owner, v_found.session_id) where v_verdict = 'deleted';
    return v_verdict;
end $$;


-- Cancels a session's work, and deletes its transcript and one batch of its invocations, newest first. Its verdict is
-- unknown, or as delete_family() has it.
-- Locks: the session, then rows, then the memory schema's row for it.
create or replace function delete_conversation(p_owner text, p_session_id text, p_now boolean) returns text
language plpgsql as $$
declare
    v_keys bigint[];
    v_verdict text;
    v_had_transcript boolean;
begin
    perform pg_advisory_xact_lock(session_lock(p_owner, p_session_id));
    v_keys := array(select key from turns_of(p_owner, p_session_id) order by position desc limit 256);
    perform cancel_invocations(v_keys || unfinished_in_session(p_owner, p_session_id));
    if p_now then
        perform vacate_queue(array(select key from _queue where key = any(v_keys)));
    end if;
    v_verdict := delete_family(v_keys, p_now);
    if v_verdict in ('winding_down', 'unreported') then
        return v_verdict;
    end if;
    execute format('select %s($1, $2)', in_memory('forget_session')) into v_had_transcript using p_owner, p_session_id;
    delete from _purged_sessions where session_id = p_session_id and owner = p_owner;
    return case
        when not drop_if_empty(p_owner, p_session_id) then 'more'
        when v_had_transcript or cardinality(v_keys) > 0 then 'deleted'
        else 'unknown'
    end;
end $$;


-- Whether a session has had no turn placed or finished, and no item stored, since a time, and has no work ahead of it.
-- The caller holds its lock.
-- Locks: the memory schema's row for it.
create or replace function is_unused_since(p_owner text, p_session_id text, p_since timestamptz) returns boolean
language plpgsql as $$
declare
    v_kept_at timestamptz;
begin
    execute format('select %s($1, $2)', in_memory('last_use_of')) into v_kept_at using p_owner, p_session_id;
    if greatest(v_kept_at, (select used_at from _sessions where session_id = p_session_id and owner = p_owner)) > p_since
    then
        return false;
    end if;
    return not exists (
        select from turns_of(p_owner, p_session_id) t
        where (select finished_at <= p_since from _results where key = t.key) is not true
           or (select true from _queue where subject = t.key limit 1)
    );
end $$;


-- One short batch of a sweep through the sessions that have not been used for p_unused_for, oldest first, after the
-- time p_after. Returns how many it deleted, and the time to go on after, or null at the end.
-- Locks: sessions, skipping any that are locked; then as delete_conversation().
create or replace function expire_sessions(p_unused_for interval, p_after timestamptz) returns json
language plpgsql as $$
declare
    v_since timestamptz := now() - p_unused_for;
    v_session record;
    v_deleted int := 0;
    v_after timestamptz;
begin
    if (select uncatalogued_below from _agent) is not null then  -- some sessions' times are not known yet
        return json_build_object('deleted', 0, 'after', null);
    end if;
    for v_session in execute format(
        '(select used_at, session_id, owner from _sessions where used_at > $1 and used_at <= $2 order by 1 limit 64)
         union all
         (select used_at, session_id, owner from %s where used_at > $1 and used_at <= $2 order by 1 limit 64)
         order by 1 limit 64',
        in_memory('_sessions')
    ) using coalesce(p_after, '-infinity'), v_since loop
        if pg_try_advisory_xact_lock(session_lock(v_session.owner, v_session.session_id)) then
            if is_unused_since(v_session.owner, v_session.session_id, v_since) then
                case delete_conversation(v_session.owner, v_session.session_id, true)
                    when 'more' then return json_build_object('deleted', v_deleted, 'after', coalesce(p_after, 'epoch'));
                    when 'deleted' then v_deleted := v_deleted + 1;
                    else null;
                end case;
            end if;
        end if;
        v_after := v_session.used_at;
        exit when clock_timestamp() > now() + interval '50 milliseconds';
    end loop;
    -- Others may have the very time of the last that it has deleted.
    return json_build_object('deleted', v_deleted, 'after', v_after - least(v_deleted, 1) * interval '1 microsecond');
end $$;
