-- Deleting what has finished.


-- Deletes invocations that finished at least p_older_than ago, oldest first, each with all its parts, and returns how
-- many. It takes at most p_limit, and no more once they have passed about p_rows rows; null lifts either bound.
-- One stays while it is still stopping, or a notice of its end is unfinished. A late cancel request is left to
-- apply_cancel_requests(), which must never find it locked by a user's purge().
-- Locks: rows of _results, skipping any that are locked.
create or replace function delete_finished(p_older_than interval, p_limit int, p_rows int) returns int
language plpgsql as $$
declare
    v_keys bigint[];
begin
    with locked as materialized (
        select key, finished_at, event_id, coalesce(pg_column_size(result), 0) as bytes
        from _results r
        where finished_at <= now() - p_older_than and (select true from _queue where key = r.key) is null
          and (select true from _queue where subject = r.key limit 1) is null
        order by finished_at
        limit p_limit
        for update skip locked
    ), weighed as (
        select key, sum(weight) over (order by finished_at, key) - weight as rows_before
        from locked l,
        -- A large value is stored in rows of 2000 bytes.
        lateral (
            select event_id + (bytes + pg_column_size(input)) / 2000 from _invocations where key = l.key limit 1
        ) i (weight)
    )
    select array_agg(key) into v_keys from weighed where p_rows is null or rows_before < p_rows;

    if v_keys is null then
        return 0;
    end if;
    delete from _events where key = any(v_keys);
    delete from _steps where key = any(v_keys);
    delete from _waits where key = any(v_keys);
    delete from _letters where key = any(v_keys) and number is not null;  -- wake_waiting() sees to the others
    delete from _scratch where key = any(v_keys);
    perform delete_format_1_scratch(v_keys);
    delete from _attempts where key = any(v_keys);
    delete from _results where key = any(v_keys);
    delete from _invocations where key = any(v_keys);
    return cardinality(v_keys);
end $$;


-- One short batch. Long streams and large payloads make it smaller than p_limit, so only 0 means that none is left.
-- Locks: rows of _results, skipping any that are locked.
create or replace function purge_finished(p_older_than interval, p_limit int) returns int
language plpgsql as $$
begin
    return delete_finished(p_older_than, p_limit, 10000);
end $$;
