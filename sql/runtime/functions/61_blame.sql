-- Finding out which invocation keeps crashing its worker.
--
-- Most crashes are nobody's fault, so after the first two an invocation simply goes on. From the third, it is a
-- suspect. Those with equally many crashes are split into two groups, and a worker tries one group at a time: until
-- its attempts have ended, or have outlived their trial. The group that crashes again is split again, until one
-- suspect is left. That one is tried alone, and its worker starts nothing else meanwhile.
--
-- A suspect's holder names its group: '?<key>' for several, '!<key>' for one alone. That keeps it out of the part of
-- the index which other claims read.


-- Releases the attempts of one crash, and decides how each goes on. p_alone says that the worker ran nothing else.
-- Returns how many. The caller holds the rows.
create or replace function release_crashed(
    p_rows _queue[], p_last_sign timestamptz, p_alone boolean, p_worker _workers
) returns int
language plpgsql as $$
declare
    v_released int := release_attempts(array(select key from unnest(p_rows)), 'crash');
    -- Format 1 knows no trials. After a crash of such a worker, all that have crashed often are held back instead.
    v_has_trials boolean := coalesce(p_worker.format >= 2, false);
    v_row record;
begin
    for v_row in
        with crashed as (
            select key, lived, lone_crashes + p_alone::int as lone_crashes, convictions,
                   case when lived > interval '1 hour' then 1 else crashes + 1 end as crashes,
                   p_alone or not v_has_trials or (holder ^@ '!' and trial_ends_at > p_last_sign) is true as guilty
            from unnest(p_rows), greatest(p_last_sign - attempt_started_at, interval '0') lived
            where pin is null
        ), halved as (
            select *, v_has_trials and crashes >= 3 as suspect, ntile(2) over (partition by crashes order by key) as half
            from crashed
            where guilty or not exists (select from crashed where guilty)  -- its neighbours are not to blame
        )
        select *, case when count(*) over same = 1 then '!' else '?' end || min(key) over same as group_name
        from halved window same as (partition by crashes, half)
    loop
        v_row.convictions := case when v_row.crashes > 1 then v_row.convictions else 0 end + v_row.guilty::int;
        update _queue
        set crashes = v_row.crashes, convictions = v_row.convictions, lone_crashes = v_row.lone_crashes,
            holder = case when v_row.suspect then v_row.group_name else '' end,
            trial = case when v_row.suspect then least(
                2 * v_row.lived + interval '10 seconds', doubled('30 seconds', v_row.crashes - 3, '10 minutes')
            ) end,
            resume_at = now() + case
                when v_row.crashes >= 3 and (p_alone or not v_has_trials)
                then doubled('2 seconds', v_row.convictions - 3, '1 minute') else interval '0'
            end
        where key = v_row.key;
        if p_alone and v_row.lone_crashes >= p_worker.max_crashes then
            update _queue set holder = '-', resume_at = null where key = v_row.key;  -- left to fail_crashing()
        end if;
    end loop;
    return v_released;
end $$;


create or replace function doubled(p_span interval, p_times int, p_most interval) returns interval
language sql immutable as $$
    select least(p_span * 2 ^ least(greatest(p_times, 0), 20), p_most)
$$;


-- How long a worker may be silent. One that tries suspects gets longer while its connection is open, since a suspect
-- that holds Python's global lock stops the heartbeat without having crashed.
create or replace function patience_with(p_worker _workers) returns interval
language plpgsql stable as $$
begin
    return greatest(p_worker.stale_after, (
        select doubled(p_worker.stale_after, 1 + max(convictions), '1 minute') from _queue
        where worker = p_worker.id and trial_ends_at > p_worker.heartbeat_at
          and p_worker.backend is not null and exists (select from pg_stat_get_activity(p_worker.backend))
        having count(*) > 0
    ));
end $$;


-- The group that a worker is trying; null for none.
create or replace function trial_on(p_worker text) returns text
language plpgsql stable as $$
begin
    return holder from _queue
    where worker = p_worker and trial_ends_at > now() and state::text = 'active'
    order by trial_ends_at desc limit 1;
end $$;


-- Whether a worker with these duties could start a suspect now.
create or replace function can_try(p_agent text, p_owner text, p_duties _duty[]) returns boolean
language plpgsql stable as $$
begin
    return exists (select from unnest(p_duties) duty where agent = p_agent and can_recover and has_place_for(p_owner, duty));
end $$;


-- The group that a worker should try next; null for none. A lone suspect goes to an idle worker if there is one. A
-- busy worker takes it after a wait, which grows each time that it is found guilty.
create or replace function next_trial(p_worker text, p_duties _duty[]) returns text
language plpgsql stable as $$
begin
    return coalesce(
        (
            select holder from _queue
            where state = 'ready' and holder > '!' and holder < '"' and resume_at <= now() and (
                resume_at <= now() - doubled('2 seconds', convictions, '1 day')
                or not exists (select from _queue where state = 'active' and worker = p_worker)
            ) and can_try(agent, owner, p_duties)
            order by holder limit 1
        ),
        (
            select holder from _queue
            where state = 'ready' and holder > '?' and holder < '@' and can_try(agent, owner, p_duties)
            order by holder limit 1
        )
    );
end $$;


-- Fails invocations that have reached max_crashes. Returns how many.
-- Locks: sessions, then rows.
create or replace function fail_crashing(p_limit int) returns int
language plpgsql as $$
begin
    return fail_invocations(
        array(select key from _queue where state = 'ready' and holder = '-' and pin is null limit p_limit),
        500, 'TOO_MANY_CRASHES', 'The invocation''s worker crashed max_crashes times while it ran nothing else.'
    );
end $$;
