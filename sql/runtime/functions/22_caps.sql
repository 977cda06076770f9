-- Caps: how many attempts of an agent run at once on all workers together, and who is next.
--
-- Each attempt has a place under its agent's cap. Places are counted, under the agent's lock, whenever one is to be
-- given. An attempt that waits in memory gives its place up. Before it goes on it must get one back, and while it wants
-- one, that counts as taken, so that new work cannot keep it out.
--
-- Owners take turns in the order of their names, round and round. _turns has the last one who was served.


-- Whether it got the lock. Its holder is about to commit, so it is worth a short wait, but never a failed call.
create or replace function lock_cap(p_agent text) returns boolean
language plpgsql as $$
begin
    for v_try in 1 .. 10 loop
        if pg_try_advisory_xact_lock(hashtext(current_schema()), hashtext(p_agent)) then
            return true;
        end if;
        perform pg_sleep(0.002);
    end loop;
    return false;
end $$;


-- How many more attempts max_active allows; null if it is not set.
create or replace function places_left(p_duty _duty, p_for_new_work boolean default true) returns int
language plpgsql stable as $$
begin
    if p_duty.max_active is null then
        return null;
    end if;
    return p_duty.max_active - count(*) from _queue
    where worker is not null and state::text = 'active' and agent = p_duty.agent
      and (waiting_for is null or wants_place and p_for_new_work);
end $$;


-- The same for max_active_per_owner.
create or replace function places_left_to(p_owner text, p_duty _duty, p_for_new_work boolean default true) returns int
language plpgsql stable as $$
begin
    if p_duty.max_active_per_owner is null then
        return null;
    end if;
    return p_duty.max_active_per_owner - count(*) from _queue
    where worker is not null and state::text = 'active' and agent = p_duty.agent and owner = p_owner
      and (waiting_for is null or wants_place and p_for_new_work);
end $$;


create or replace function has_place_for(p_owner text, p_duty _duty, p_for_new_work boolean default true)
returns boolean
language plpgsql stable as $$
begin
    return least(places_left(p_duty, p_for_new_work), places_left_to(p_owner, p_duty, p_for_new_work), 1) > 0;
end $$;


-- An owner's oldest invocations of one priority that could start now, on this worker or on the one they are pinned to.
create or replace function next_of_owner(p_owner text, p_duty _duty, p_holders text[], p_priority int, p_limit int)
returns _queue[]
language plpgsql stable as $$
begin
    return array(
        select q from _queue q
        where state = 'ready' and agent = p_duty.agent and priority = p_priority and owner = p_owner
          and (holder = any(p_holders) or pin + 0 is not null and holder <> '-')
          and (resume_at is null or resume_at <= now() and p_duty.can_recover)
          and (deadline is null or deadline > now())
          and (select true from _cancel_requests where key = q.key limit 1) is null
        order by position
        limit p_limit
    );
end $$;


-- The next p_limit invocations of one priority: one of each owner, then a second of each, and so on. p_served names an
-- owner once for each place that this call has given them already. It reads one index entry of an owner who has none left.
create or replace function next_in_turn(p_duty _duty, p_holders text[], p_priority int, p_limit int, p_served text[])
returns _queue[]
language plpgsql stable as $$
declare
    -- A name with chr(1) appended is the next one after it.
    v_start text collate "C" := coalesce(
        (select owner || chr(1) from _turns where agent = p_duty.agent and priority = p_priority), ''
    );
    v_from text collate "C" := v_start;
    v_has_wrapped boolean := false;
    v_owner text collate "C";
    v_places int;
    v_owners text[] := '{}';
    v_their_places int[];
begin
    while cardinality(v_owners) < p_limit loop
        select owner into v_owner from _queue
        where state = 'ready' and agent = p_duty.agent and priority = p_priority and owner >= v_from
        order by owner limit 1;
        exit when v_has_wrapped and (v_owner < v_start) is not true;
        v_from := coalesce(v_owner || chr(1), '');
        v_has_wrapped := v_has_wrapped or v_owner is null;
        continue when v_owner is null;

        v_places := places_left_to(v_owner, p_duty) - cardinality(array_positions(p_served, v_owner));
        if coalesce(v_places, 1) > 0 and cardinality(next_of_owner(v_owner, p_duty, p_holders, p_priority, 1)) > 0 then
            v_owners := v_owners || v_owner;
            v_their_places := v_their_places || v_places;
        end if;
    end loop;
    return array(
        select theirs.rows[round]
        from unnest(v_owners, v_their_places) with ordinality o (owner, places, turn),
             lateral (
                 select next_of_owner(
                     owner, p_duty, p_holders, p_priority, least(places, p_limit - cardinality(v_owners) + 1)
                 ) offset 0
             ) theirs (rows),
             generate_subscripts(theirs.rows, 1) round
        order by round, turn
        limit p_limit
    );
end $$;


-- The invocations of a capped agent that this worker may start now, in the order of their turns. The list ends before
-- one that is pinned to another worker, whose place is kept free.
-- Locks: the cap, then rows, skipping any that are locked.
create or replace function lock_next_under_cap(p_duty _duty, p_holders text[], p_limit int) returns _queue[]
language plpgsql as $$
declare
    v_priority bigint := 2::bigint ^ 31;
    v_next _queue[] := '{}';
    v_row _queue;
    v_locked _queue[] := '{}';
begin
    if not exists (
        select from unnest(p_holders) allowed,
        lateral (
            select from _queue where state = 'ready' and holder = allowed and agent = p_duty.agent
            order by priority desc, position limit 1
        ) waiting
    ) then
        return '{}';
    elsif not lock_cap(p_duty.agent) then
        return '{}';
    end if;
    p_limit := least(p_limit, places_left(p_duty));
    while cardinality(v_next) < p_limit loop
        select priority into v_priority from _queue
        where state = 'ready' and agent = p_duty.agent and priority < v_priority and owner >= ''
        order by priority desc limit 1;
        exit when v_priority is null;
        v_next := v_next || next_in_turn(
            p_duty, p_holders, v_priority::int, p_limit - cardinality(v_next), array(select owner from unnest(v_next))
        );
    end loop;

    foreach v_row in array v_next loop
        if v_row.holder <> all(p_holders) then
            perform send_hint('ready') where cardinality(v_locked) > 0;
            exit;
        end if;
        perform from _queue where key = v_row.key and state::text = 'ready' for update skip locked;
        if found then
            v_locked := v_locked || v_row;
        end if;
    end loop;
    return v_locked;
end $$;


-- Notes whose turn it has been, given what lock_next_under_cap() offered and the keys of those that have started.
create or replace function record_turns(p_offered _queue[], p_started bigint[]) returns void
language plpgsql as $$
begin
    insert into _turns (agent, priority, owner)
    select distinct on (agent, priority) agent, priority, owner
    from unnest(p_offered) with ordinality where key = any(p_started)
    order by agent, priority, ordinality desc
    on conflict (agent, priority) do update set owner = excluded.owner;

    delete from _turns t
    where agent = any(array(select distinct agent from unnest(p_offered))) and (
        select true from _queue
        where state = 'ready' and agent = t.agent and priority = t.priority and owner >= '' order by owner limit 1
    ) is null;
end $$;


-- Shows what an attempt waits for in memory or, given null, that it goes on. Returns false if it must not go on yet,
-- because its agent's cap has no place for it. The caller holds the row.
-- Locks: the cap.
create or replace function show_wait(p_row _queue, p_waiting_for jsonb) returns boolean
language plpgsql as $$
declare
    v_duty _duty := duty from unnest(duties_of(p_row.worker, null)) duty where agent = p_row.agent;
    v_may_go_on boolean := true;
begin
    if is_capped(v_duty) and p_waiting_for is null then
        v_may_go_on := has_place_for(p_row.owner, v_duty, false) and lock_cap(p_row.agent);
        -- Only a statement that begins under the lock sees every place that has been given.
        v_may_go_on := v_may_go_on and has_place_for(p_row.owner, v_duty, false);
    elsif is_capped(v_duty) and p_row.waiting_for is null then
        perform send_hint('ready');
    end if;
    if v_may_go_on then
        update _queue set waiting_for = p_waiting_for, wants_place = false where key = p_row.key;
    elsif not p_row.wants_place then
        update _queue set wants_place = true where key = p_row.key;
    end if;
    return v_may_go_on;
end $$;
