-- max_queued and max_queued_per_owner. Past either, a request is stored only if it adds no backlog.
-- Notices do not count, so that a slow receiver gets nobody's request refused. Nothing here takes a lock.


-- How many invocations wait to start, counted no further than p_limit.
create or replace function count_queued(p_limit int) returns int
language plpgsql as $$
begin
    return count(*) from (
        select from _queue
        where state in ('submitted', 'blocked', 'ready') and not agent ^@ 'agentkit.' limit p_limit
    ) waiting;
end $$;


-- How many more invocations each owner of these requests may queue, as a JSON object. It leaves out the owners who have
-- room for all of theirs, and is null if everyone has.
create or replace function owners_short_of_room(p_requests jsonb, p_limit int) returns jsonb
language plpgsql stable as $$
begin
    return jsonb_object_agg(r.owner, p_limit - queued)
    from (select owner, count(*) as asked from jsonb_to_recordset(p_requests) as (owner text) group by owner) r,
    lateral (
        select count(*) as queued from (
            select from _queue
            where state in ('submitted', 'blocked', 'ready') and not agent ^@ 'agentkit.' and owner = r.owner
            limit p_limit
        ) waiting
    ) counted
    where queued + asked > p_limit;
end $$;


-- Whether all of these requests can start here and now. The caller holds their sessions' locks.
create or replace function all_start_at_once(p_requests jsonb, p_slots int, p_agents text[]) returns boolean
language plpgsql as $$
begin
    return count(*) <= p_slots
       and count(session_id) = count(distinct (owner, session_id)) filter (where session_id is not null)
       and bool_and(
           coalesce(agent, '') = any(p_agents) and (session_id is null or not session_has_head(owner, session_id))
       )
    from jsonb_to_recordset(p_requests) as (owner text, session_id text, agent text);
end $$;


-- Delayed invocations are no backlog, but may all fall due at once. So an owner with a limit has one for those too.
create or replace function has_room_for_delay(p_owner text, p_limit int) returns boolean
language plpgsql stable as $$
begin
    p_limit := greatest(p_limit, 1000);
    return count(*) < p_limit from (select from _queue where state = 'delayed' and owner = p_owner limit p_limit) held;
end $$;


create or replace function caps_each_owner(p_agent text) returns boolean
language plpgsql stable as $$
begin
    return exists (select from _workers, unnest(duties) where agent = p_agent and max_active_per_owner is not null);
end $$;


-- How many more of an owner's invocations of an agent would start at once: on any worker or, if they are to be pinned,
-- on this one, which has p_idle free slots. Those of other workers are as of their last heartbeats.
create or replace function unused_slots(p_worker text, p_idle int, p_agent text, p_owner text, p_pinned boolean)
returns int
language plpgsql stable as $$
declare
    v_free int;
begin
    select least(1e9, coalesce(sum(free), 0), min(places_left(duty)), min(places_left_to(p_owner, duty))) into v_free
    from (
        select p_worker, p_idle
        union all
        select id, greatest(concurrency - active, 0) from _workers
        where id <> p_worker and not p_pinned and not draining and heartbeat_at > now() - stale_after and may_start_any(id)
    ) w (id, free), unnest(duties_of(w.id, null)) duty
    where duty.agent = p_agent;
    v_free := greatest(v_free, 0);
    if caps_each_owner(p_agent) then  -- other owners' invocations wait for places of their own
        return v_free - count(*) from (
            select from _queue
            where state in ('submitted', 'blocked', 'ready') and not agent ^@ 'agentkit.' and owner = p_owner
              and agent || '' = p_agent
            limit v_free
        ) taken;
    end if;
    return v_free - count(*) from (
        select from _queue
        where state = 'ready' and holder in ('', case when p_pinned then p_worker end) and agent = p_agent limit v_free
    ) taken;
end $$;
