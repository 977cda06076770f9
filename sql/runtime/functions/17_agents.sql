-- Which agents a worker runs. It says so in its first heartbeat, with a duty for each agent in its code.
--
-- A worker goes by its own duties alone, so during a deploy each release keeps the handlers and caps that it was written
-- with. In _queue and in a duty, '' is the application's own handlers. Nothing here takes a lock.


create or replace function is_capped(p_duty _duty) returns boolean
language sql immutable as $$
    select coalesce(p_duty.max_active, p_duty.max_active_per_owner) is not null
$$;


-- The duties for the agents that a worker runs. Format 1 has none on record: it runs the application's own handlers, and
-- says in each call whether it can recover.
create or replace function duties_of(p_worker text, p_can_recover boolean) returns _duty[]
language plpgsql stable as $$
begin
    return array(
        select duty from unnest(coalesce(
            (select duties from _workers where id = p_worker), array[('', true, p_can_recover, true, null, null)::_duty]
        )) duty
        where duty.runs
    );
end $$;


-- The agents whose attempts accepting or finishing may start by itself. Those are the worker's uncapped ones, unless one
-- of their invocations is waiting for a slot, or it is trying a suspect alone. The rest is left to claim_invocations().
create or replace function agents_started_at_once(p_worker text) returns text[]
language plpgsql stable as $$
begin
    return coalesce((
        select agents
        from _agent left join _workers w on w.id = p_worker, lateral (select coalesce(uncapped, '{""}')) own (agents)
        where (w.format >= greatest(oldest_format, 2) or may_start_any(p_worker))
          and not exists (
              select from unnest(agents) named (one),
              lateral (
                  select from _queue
                  where state = 'ready' and holder in ('', p_worker) and agent = one
                    and (resume_at is null or resume_at <= now())
                  offset 0
              ) waiting
          )
          and not exists (
              select from _queue
              where worker = p_worker and trial_ends_at > now() and state::text = 'active' and holder ^@ '!'
          )
    ), '{}');
end $$;
