-- Schedules. A worker works out the ticks, and fires one by moving next_at on from the value that it read. Only one
-- worker can succeed in that, so none has to be the leader.
--
-- A schedule in code belongs to the owner ''. Each worker states the digests of those in its code, and fires no other
-- definition. A definition gives way to one that it has not itself replaced, so old code that restarts during a deploy
-- does not take it back. It gives way to any, once no worker has it.


-- The schedules in the code of each worker that stays, as far as p_judge can tell.
create or replace function schedules_in_code(p_judge _workers) returns jsonb[]
language plpgsql stable as $$
begin
    return array(
        select schedules from _workers
        where schedules is not null and not draining
          and not (heartbeat_at < now() - stale_after and is_steady(p_judge, stale_after))
    );
end $$;


-- Drops the schedules that are in nobody's code, and returns the names of those that this worker should store. A
-- dropped one is kept out of sight for an hour, so that it catches up if the code that has it was only restarting.
-- Locks: the schedules that it drops or brings back.
create or replace function review_schedules(p_worker _workers) returns text[]
language plpgsql as $$
declare
    v_in_code jsonb[] := schedules_in_code(p_worker);
begin
    update _schedules set dropped_at = case when dropped_at is null then now() end
    where digest is not null and (dropped_at is null) <> exists (select from unnest(v_in_code) code where code ? name);
    delete from _schedules where digest is not null and dropped_at < now() - interval '1 hour';
    return array(
        select own.key
        from jsonb_each_text(p_worker.schedules) own
        left join lateral (select * from _schedules where owner = '' and name = own.key limit 1) s on true
        where s.digest is distinct from own.value and not (
            own.value = any(coalesce(s.replaced, '{}'))
            and exists (select from unnest(v_in_code) code where code ->> s.name = s.digest)
        )
    );
end $$;


-- What a worker should do about schedules now: which of its own to store, which are due, and when to ask again.
-- Locks: as review_schedules().
create or replace function survey_schedules(p_worker text, p_limit int) returns json
language plpgsql as $$
declare
    v_worker _workers := w from _workers w where id = p_worker and not draining;
    v_now timestamptz := clock_timestamp();
    v_wanted text[] := '{}';
begin
    if v_worker.id is not null then
        v_wanted := review_schedules(v_worker);
    end if;
    return json_build_object(
        'now', v_now, 'wanted', v_wanted,
        'due', array(
            select to_json(due) from (
                select owner, name, cron, timezone, next_at from _schedules
                where digest is not null and digest = v_worker.schedules ->> name and next_at <= v_now
                union all (
                    select owner, name, cron, timezone, next_at from _schedules
                    where digest is null and next_at <= v_now order by next_at limit p_limit
                )
            ) due
        ),
        'next_at', least(
            (select min(next_at + interval '0') from _schedules where digest is not null and next_at > v_now),
            (select next_at from _schedules where digest is null and next_at > v_now order by next_at limit 1)
        )
    );
end $$;


-- Fires ticks, [{owner, name, cron, timezone, tick, next_at}], unless a schedule has changed since it was read. A tick is
-- skipped while the last one's invocation is unfinished. Returns how many it fired, and how many it skipped.
-- Locks: schedules, skipping any that are locked.
create or replace function fire_schedules(p_ticks jsonb) returns json
language plpgsql as $$
declare
    v_tick record;
    v_schedule _schedules;
    v_key bigint;
    v_fired int := 0;
    v_skipped int := 0;
begin
    for v_tick in
        select * from jsonb_to_recordset(p_ticks)
            as (owner text, name text, cron text, timezone text, tick timestamptz, next_at timestamptz)
    loop
        select * into v_schedule from _schedules where owner = v_tick.owner and name = v_tick.name for update skip locked;
        continue when (v_schedule.cron, v_schedule.timezone, v_schedule.next_at)
            is distinct from (v_tick.cron, v_tick.timezone, v_tick.tick);
        v_key := null;
        if not exists (select from _queue where key = v_schedule.last_key and state::text <> 'stopping') then
            v_key := store_submitted(
                left(encode(sha256(textsend(v_tick.name) || timestamptz_send(v_tick.tick)), 'hex'), 32)::uuid,
                v_schedule.owner, v_schedule.input, v_schedule.session_id, v_schedule.agent,
                jsonb_build_object('schedule', v_schedule.name), v_tick.tick
            );
        end if;
        update _schedules set next_at = v_tick.next_at, last_key = coalesce(v_key, last_key)
        where owner = v_tick.owner and name = v_tick.name;
        v_fired := v_fired + (v_key is not null)::int;
        v_skipped := v_skipped + (v_key is null)::int;
    end loop;
    return json_build_object('fired', v_fired, 'skipped', v_skipped);
end $$;


-- Stores {owner, name, cron, timezone, input, agent, session_id, next_at, digest}. One whose times stay the same keeps
-- its next tick. Its verdict is stored, full if the owner has p_limit of their own, or in_code.
-- Locks: the owner's schedules.
create or replace function put_schedule(p_schedule jsonb, p_limit int) returns text
language plpgsql as $$
declare
    v_new _schedules := jsonb_populate_record(null::_schedules, p_schedule - 'input');
    v_old _schedules;
begin
    perform pg_advisory_xact_lock(session_lock(v_new.owner, ''));  -- no session has that id
    select * into v_old from _schedules where owner = v_new.owner and name = v_new.name for update;
    if v_new.digest is null and v_old.digest is not null and v_old.dropped_at is null then
        return 'in_code';
    elsif v_new.digest is null and (v_old.name is null or v_old.digest is not null)
          and (select count(*) filter (where digest is null) from _schedules where owner = v_new.owner) >= p_limit then
        return 'full';
    end if;

    insert into _schedules as s (owner, name, cron, timezone, input, agent, session_id, next_at, digest)
    values (
        v_new.owner, v_new.name, v_new.cron, v_new.timezone, (p_schedule ->> 'input')::json, v_new.agent,
        v_new.session_id, v_new.next_at, v_new.digest
    )
    on conflict (owner, name) do update
    set cron = excluded.cron, timezone = excluded.timezone, input = excluded.input, agent = excluded.agent,
        session_id = excluded.session_id, digest = excluded.digest, dropped_at = null,
        next_at = case
            when (s.cron, s.timezone) = (excluded.cron, excluded.timezone) then s.next_at else excluded.next_at
        end,
        replaced = (array_remove(array_remove(s.digest || s.replaced, null), excluded.digest))[: 16];
    return 'stored';
end $$;


-- Its verdict is deleted, unknown or in_code.
-- Locks: the schedule.
create or replace function delete_schedule(p_owner text, p_name text) returns text
language plpgsql as $$
begin
    delete from _schedules where owner = p_owner and name = p_name and digest || '' is null;
    if found then
        return 'deleted';
    end if;
    return coalesce(
        (select 'in_code' from _schedules where owner = p_owner and name = p_name and dropped_at is null), 'unknown'
    );
end $$;


-- An owner's schedules by name, from p_from on.
-- Locks: none.
create or replace function read_schedules(p_owner text, p_from text, p_limit int) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(schedule order by name), '[]') from (
        select name, cron, timezone, input::text, agent, session_id, next_at, digest is not null as in_code, created_at,
               (select id from _invocations where key = last_key) as last_invocation_id
        from _schedules where owner = p_owner and name >= p_from and dropped_at is null
        order by name limit p_limit
    ) schedule;
end $$;
