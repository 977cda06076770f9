-- Erasing all that is stored for an owner, in both schemas.


-- Locks an owner's unfinished invocations, and returns them. They can be in more sessions than a transaction can hold
-- advisory locks for, so it locks the rows of _sessions instead. A turn that is being placed in one of those sessions
-- is either seen here, or waits in note_turns() and finds its head gone.
-- Locks: rows, then rows of _sessions. A worker that it meets gives way, by its lock timeout.
create or replace function lock_unfinished_of(p_owner text) returns bigint[]
language plpgsql as $$
declare
    v_new _queue[];
    v_sessions text[];
    v_locked bigint[] := '{}';
begin
    -- Until its row is locked, an invocation can spawn a child or end with a notice. A further round finds those.
    for v_round in 1 .. 20 loop
        v_new := array(
            select q from _queue q
            where key = any(array(select key from _invocations where owner = p_owner except select unnest(v_locked)))
            order by key for update
        );
        with held as (
            insert into _sessions (owner, session_id, created_at, used_at)
            select distinct owner, session_id, now(), now() from unnest(v_new)
            where session_id is not null and state not in ('submitted', 'delayed')
            on conflict (session_id, owner) do update set created_at = excluded.created_at
            returning session_id
        )
        select array_agg(session_id) into v_sessions from held;
        v_locked := v_locked || array(
            select key from unnest(v_new)
            union
            select key from _queue
            where key = any(array(select unnest(unfinished_in_session(p_owner, id)) from unnest(v_sessions) id))
        );
        exit when v_round > 1 and not exists (select from unnest(v_new) where parent is not null or subject is not null);
    end loop;
    return array(select distinct key from (select key from _queue where key = any(v_locked) order by key for update) rows);
end $$;


-- Deletes a batch of an owner's finished and delayed invocations, after the key p_after. Returns how many, and the key
-- to go on after, or null at the end. It takes no lock that a running invocation needs.
create or replace function erase_idle(p_owner text, p_after bigint, out p_deleted int, out p_next bigint)
language plpgsql as $$
declare
    v_keys bigint[] := within_rows(
        array(
            select key from _invocations where (owner, key) > (p_owner, p_after) and owner = p_owner
            order by owner, key limit 1000
        ),
        10000
    );
begin
    p_next := v_keys[cardinality(v_keys)];
    v_keys := array(select key from unnest(v_keys) k (key) where (select true from _queue where key = k.key) is null)
        || array(
            select key from _queue where key = any(v_keys) and state::text = 'delayed' and parent is null
            for update skip locked
        );
    p_deleted := cardinality(v_keys);
    perform delete_in_any_state(v_keys);
end $$;


-- Deletes whatever is left, and returns how many invocations that was.
-- Locks: the owner's schedules, then as lock_unfinished_of(), then the memory schema's rows.
create or replace function erase_rest(p_owner text) returns int
language plpgsql as $$
declare
    v_keys bigint[];
begin
    perform pg_advisory_xact_lock(session_lock(p_owner, ''));  -- as put_schedule() does
    delete from _schedules where owner = p_owner and digest || '' is null;
    v_keys := lock_unfinished_of(p_owner);
    -- A request that has come since then is stored after the erasure, and stays.
    v_keys := v_keys || array(
        select key from _invocations i where owner = p_owner and (select true from _queue where key = i.key) is null
    );
    perform delete_in_any_state(v_keys);
    execute format('select %s($1, null)', in_memory('forget_owner')) using p_owner;
    delete from _purged_sessions where owner = p_owner;
    delete from _sessions s
    where owner = p_owner and isfinite(used_at) and (select true from turns_of(p_owner, s.session_id) limit 1) is null;
    delete from _turns where owner = p_owner;  -- last, because other owners' claims need the row
    return cardinality(v_keys);
end $$;


-- One short transaction of an erasure, for a server. Returns the key to go on after, or null once all is gone.
create or replace function erase_batch(p_owner text, p_after bigint) returns bigint
language plpgsql as $$
declare
    v_next bigint := p_next from erase_idle(p_owner, p_after);
    v_has_more boolean;
begin
    if v_next is not null then
        return v_next;
    end if;
    execute format('select %s($1, 100)', in_memory('forget_owner')) into v_has_more using p_owner;
    if v_has_more then
        return p_after;
    end if;
    perform erase_rest(p_owner);
    return null;
end $$;


-- Public, like those in 85_functions.sql. Unlike them it locks the owner's unfinished invocations, because nothing may
-- be left when its transaction commits. It does that last.
create or replace function erase(owner text) returns int
language plpgsql security definer set search_path from current as $$
declare
    v_batch record;
    v_after bigint := 0;
    v_deleted int := 0;
begin
    perform require(erase.owner is not null, 'owner must not be NULL'),
            require(current_setting('transaction_isolation') in ('read committed', 'read uncommitted'),
                    'erase() must see what has just been stored. Call it with the isolation level read committed');
    perform pg_advisory_xact_lock(session_lock(erase.owner, ''));  -- or two erasures could deadlock
    while v_after is not null loop
        v_batch := erase_idle(erase.owner, v_after);
        v_after := v_batch.p_next;
        v_deleted := v_deleted + v_batch.p_deleted;
    end loop;
    return v_deleted + erase_rest(erase.owner);
end $$;

comment on function erase(text) is
    'Deletes all that is stored for an owner, in both schemas, and stops their work. Returns how many invocations.';
