-- Invocations that act as their caller.
--
-- The caller's credential stays in the memory of the worker that accepted the request. That worker is the row's
-- holder, and the pin is the number under which it keeps it. Only the holder may start the invocation, and
-- not after a crash or a drain: release_attempts() hands the row to '-', which is no worker.


-- Which of a worker's pins belong to no unfinished invocation, so that it can forget their credentials.
-- Locks: none.
create or replace function spent_pins(p_worker text, p_pins bigint[]) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select asked from unnest(p_pins) asked
        where (select true from _queue where holder = p_worker and pin = asked and state::text <> 'stopping' limit 1)
              is null
    );
end $$;


-- The holders that will start nothing more: they have left, are draining, are too old for the schema or, if p_judge
-- can tell, have died.
-- It reads one index entry for each holder, however many invocations are pinned.
create or replace function lost_holders(p_judge _workers) returns text[]
language plpgsql stable as $$
begin
    return array(
        with recursive holders (id) as (
            select '' collate "C"
            union all
            select (select holder from _queue where pin is not null and holder > h.id order by holder limit 1)
            from holders h where h.id is not null
        )
        select h.id
        from holders h
        left join lateral (select * from _workers where id = h.id limit 1) w on true
        where h.id <> '' and (
            w.id is null or w.draining or w.format < (select oldest_format from _agent)
            or w.heartbeat_at < now() - w.stale_after and is_steady(p_judge, w.stale_after)
        )
    );
end $$;


-- Fails pinned invocations that wait for a holder which is lost. An active one gets here by way of its release.
-- Returns how many.
-- Locks: sessions, then rows.
create or replace function fail_stranded(p_worker text, p_limit int) returns int
language plpgsql as $$
declare
    v_holders text[] := lost_holders((select w from _workers w where id = p_worker));
    v_keys bigint[];
begin
    if cardinality(v_holders) = 0 then
        return 0;
    end if;
    v_keys := array(
        select waiting.key
        from unnest(v_holders) lost,
        lateral (
            select key from _queue
            where holder = lost and pin is not null and state::text not in ('active', 'stopping')
            order by pin limit p_limit
        ) waiting
        limit p_limit
    );
    perform lock_sessions(v_keys);
    return fail_invocations(
        -- Look again under the lock: a holder that was only slow may have started some.
        array(select key from _queue where key = any(v_keys) and state::text <> 'active' order by key for update),
        500, 'MCP_USER_AUTH_RECOVERY_UNSUPPORTED',
        'The server process that held the user''s access token has stopped. Send the request again with a new id.'
    );
end $$;
