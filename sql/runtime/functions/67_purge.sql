-- Deleting what has finished.


-- The first of these invocations, in their order, until they have passed about p_rows rows.
create or replace function within_rows(p_keys bigint[], p_rows int) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select key from (
            select k.key, sum(weight) over (order by k.ordinality) - weight as rows_before
            from unnest(p_keys) with ordinality k (key),
            -- A large value is stored in rows of 2000 bytes.
            lateral (
                select last_event_id + (coalesce(pg_column_size(result), 0) + pg_column_size(input)) / 2000
                from _standings where key = k.key limit 1
            ) s (weight)
        ) weighed
        where rows_before < p_rows
    );
end $$;


-- Deletes all that is stored for invocations that have left _queue, but for letters that were never delivered.
-- Returns the sessions that they were in.
create or replace function delete_stored(p_keys bigint[]) returns setof _purged_sessions
language plpgsql as $$
begin
    delete from _results where key = any(p_keys);
    delete from _events where key = any(p_keys);
    delete from _steps where key = any(p_keys);
    delete from _waits where key = any(p_keys);
    delete from _letters where key = any(p_keys) and number is not null;
    delete from _scratch where key = any(p_keys);
    perform delete_format_1_scratch(p_keys);
    delete from _attempts where key = any(p_keys);
    return query
    with gone as (delete from _invocations where key = any(p_keys) returning owner, session_id)
    select distinct * from gone where session_id is not null;
end $$;


-- Deletes invocations that finished at least p_older_than ago, oldest first, each with all its parts, and returns how
-- many. It takes at most p_limit, and no more once they have passed about p_rows rows; null lifts either bound.
-- One stays while it is still stopping, or a notice of its end is unfinished. Workers must never find a row locked by a
-- user's purge(), so late cancel requests, late letters and the rows of _sessions are left to them.
-- Locks: rows of _results, skipping any that are locked.
create or replace function delete_finished(p_older_than interval, p_limit int, p_rows int) returns int
language plpgsql as $$
declare
    v_keys bigint[] := array(
        select key from _results r
        where finished_at <= now() - p_older_than and (select true from _queue where key = r.key) is null
          and (select true from _queue where subject = r.key limit 1) is null
        order by finished_at
        limit p_limit
        for update skip locked
    );
begin
    if cardinality(v_keys) = 0 then
        return 0;
    elsif p_rows is not null then
        v_keys := within_rows(v_keys, p_rows);
    end if;
    insert into _purged_sessions select * from delete_stored(v_keys);
    return cardinality(v_keys);
end $$;


-- One short batch. Long streams and large payloads make it smaller than p_limit, so only 0 means that none is left.
-- Locks: rows of _results, skipping any that are locked.
create or replace function purge_finished(p_older_than interval, p_limit int) returns int
language plpgsql as $$
begin
    return delete_finished(p_older_than, p_limit, 10000);
end $$;


-- Takes a session off the list unless it has invocations. Returns whether it has none.
-- Locks: its row of _sessions.
create or replace function drop_if_empty(p_owner text, p_session_id text) returns boolean
language plpgsql as $$
begin
    perform from _sessions where session_id = p_session_id and owner = p_owner for update;
    if exists (select from turns_of(p_owner, p_session_id)) then
        return false;
    end if;
    delete from _sessions where session_id = p_session_id and owner = p_owner;
    return true;
end $$;


-- Does that for sessions that purge has deleted from, and returns how many it has looked at.
-- Locks: rows of _purged_sessions, skipping any that are locked; then rows of _sessions.
create or replace function drop_purged_sessions(p_limit int) returns int
language plpgsql as $$
declare
    v_count int;
begin
    with taken as (
        delete from _purged_sessions
        where ctid = any(array(select ctid from _purged_sessions limit p_limit for update skip locked))
        returning *
    )
    select count(drop_if_empty(owner, session_id)) into v_count from taken;
    return v_count;
end $$;
