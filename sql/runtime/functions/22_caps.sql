-- Caps: how many attempts of an agent run at once on all workers together.
--
-- Each attempt has a place under its agent's cap. Places are counted, under the agent's lock, whenever one is to be
-- given. An attempt that waits in memory gives its place up. Before it goes on it must get one back, and while it wants
-- one, that counts as taken, so that new work cannot keep it out.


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
