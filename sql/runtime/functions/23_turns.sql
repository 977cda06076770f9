-- Who is next under a cap. Owners take turns in the order of their names, round and round. _turns has the last one
-- who was served.


-- An owner's oldest invocations of one priority that could start now, on this worker or, if they share its
-- max_active, on the one they are pinned to.
create or replace function next_of_owner(p_owner text, p_duty _duty, p_holders text[], p_priority int, p_limit int)
returns _queue[]
language plpgsql stable as $$
begin
    return array(
        select q from _queue q
        where state = 'ready' and agent = p_duty.agent and priority = p_priority and owner = p_owner
          and (holder = any(p_holders) or pin + 0 is not null and holder <> '-' and p_duty.max_active is not null)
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
    v_first _queue[];
    v_firsts _queue[] := '{}';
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

        if p_duty.max_active_per_owner is not null then
            v_places := places_left_to(v_owner, p_duty) - cardinality(array_positions(p_served, v_owner));
        end if;
        continue when v_places <= 0;
        v_first := next_of_owner(v_owner, p_duty, p_holders, p_priority, 1);
        continue when cardinality(v_first) = 0;
        v_firsts := v_firsts || v_first[1];
        v_owners := v_owners || v_owner;
        v_their_places := v_their_places || v_places;
    end loop;
    if cardinality(v_owners) in (0, p_limit) then
        return v_firsts;
    end if;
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


-- The highest priority below p_above that one of the agent's ready invocations has. With p_of_open_owners, the owner
-- must have a place left besides p_chosen, which takes reading every entry of those who have none.
create or replace function next_priority(p_duty _duty, p_above bigint, p_of_open_owners boolean, p_chosen _queue[])
returns int
language plpgsql stable as $$
declare
    v_full text[] := '{}';
begin
    if p_of_open_owners then
        v_full := array(
            select owner from (
                select owner from _queue
                where worker is not null and state::text = 'active' and agent = p_duty.agent
                  and (waiting_for is null or wants_place)
                union all
                select owner from unnest(p_chosen)
            ) placed
            group by owner having count(*) >= p_duty.max_active_per_owner
        );
    end if;
    return (
        select priority from _queue
        where state = 'ready' and agent = p_duty.agent and priority < p_above and owner >= '' and owner <> all(v_full)
        order by priority desc limit 1
    );
end $$;


-- The next p_limit invocations of a capped agent, by priority and then in turn. The caller holds the cap's lock.
create or replace function next_under_cap(p_duty _duty, p_holders text[], p_limit int) returns _queue[]
language plpgsql stable as $$
declare
    v_priority bigint := 2147483648;
    v_passed int := 0;
    v_found _queue[];
    v_next _queue[] := '{}';
begin
    while cardinality(v_next) < p_limit loop
        -- An owner with no place left may have given each of thousands a priority of its own.
        v_priority := next_priority(p_duty, v_priority, v_passed >= 8, v_next);
        exit when v_priority is null;
        v_found := next_in_turn(
            p_duty, p_holders, v_priority::int, p_limit - cardinality(v_next), array(select owner from unnest(v_next))
        );
        v_passed := v_passed + (cardinality(v_found) = 0)::int;
        v_next := v_next || v_found;
    end loop;
    return v_next;
end $$;


-- Up to p_limit invocations of a capped agent that this worker may start now, in the order of their turns. A place is
-- kept free for each earlier one that is pinned to another worker.
-- Locks: the cap, then rows, skipping any that are locked.
create or replace function lock_next_under_cap(p_duty _duty, p_holders text[], p_limit int) returns _queue[]
language plpgsql as $$
declare
    v_places int;
    v_next _queue[];
    v_any_pinned_elsewhere boolean;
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
    v_places := places_left(p_duty);
    v_next := next_under_cap(p_duty, p_holders, least(v_places, p_limit));
    v_any_pinned_elsewhere := exists (select from unnest(v_next) where holder <> all(p_holders));
    if v_any_pinned_elsewhere and v_places > p_limit then
        v_next := next_under_cap(p_duty, p_holders, v_places);
    end if;

    foreach v_row in array v_next loop
        exit when cardinality(v_locked) = p_limit;
        continue when v_row.holder <> all(p_holders);
        perform from _queue where key = v_row.key and state::text = 'ready' for update skip locked;
        if found then
            v_locked := v_locked || v_row;
        end if;
    end loop;
    if v_any_pinned_elsewhere and cardinality(v_locked) > 0 then
        perform send_hint('ready');
    end if;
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
