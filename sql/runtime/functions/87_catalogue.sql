-- Format 1 kept no list of sessions, and did not store what an interrupt asks. Workers make up for that after the
-- upgrade, in short batches and newest first. _agent.uncatalogued_below says how far they are, and is null at the end.
-- What a worker of format 1 asks after that is taken over as its attempt finishes.


-- Hands the questions that these invocations asked or answered to the memory schema.
-- Locks: the memory schema's rows for their sessions.
create or replace function catalogue_interrupts(p_keys bigint[]) returns void
language plpgsql as $$
declare
    v_turn record;
begin
    for v_turn in
        select i.key || ':' || i.id as turn, i.owner, i.session_id, r.finished_at,
               shown.output -> 'interrupts' as asked, shown.input #>> '{resume,interrupt_id}' as answered
        from unnest(p_keys) k (key),
        lateral (
            select * from _invocations where key = k.key and session_id || '' is not null and retry_of is null limit 1
        ) i,
        lateral (
            select finished_at from _results
            where key = i.key and status || '' = 'completed'
              and (result::text like '%"interrupts"%' or i.input::text like '%"interrupt_id"%')
            limit 1
        ) r,
        lateral (
            select input, output from invocations
            where id = i.id and owner || '' = i.owner and r.finished_at is not null limit 1
        ) shown
    loop
        execute format('select %s($1, $2, $3, $4, $5, $6)', in_memory('adopt_interrupts'))
        using v_turn.owner, v_turn.session_id, v_turn.turn, v_turn.finished_at, v_turn.asked, v_turn.answered;
    end loop;
end $$;


-- One batch. Returns whether there is more to do.
-- Locks: the row of _agent, unless it is locked; the invocations, so that none is erased meanwhile; rows of _sessions.
create or replace function catalogue_sessions(p_limit int) returns boolean
language plpgsql as $$
declare
    v_below bigint := uncatalogued_below from _agent;
    v_keys bigint[];
    v_has_undated boolean;
begin
    if v_below is null then
        return false;
    end if;
    select uncatalogued_below into v_below from _agent for update skip locked;
    if v_below is null then
        return not found;
    end if;
    v_keys := array(select key from _invocations where key < v_below order by key desc limit p_limit);
    v_below := v_keys[cardinality(v_keys)];
    v_keys := array(
        select key from _invocations where key = any(v_keys) and session_id || '' is not null and position is null
        for key share
    );
    insert into _sessions as s (owner, session_id, created_at, used_at)
    select owner, session_id, min(created_at), max(created_at) from _invocations where key = any(v_keys)
    group by owner, session_id
    on conflict (session_id, owner) do update
    set created_at = least(s.created_at, excluded.created_at), used_at = greatest(s.used_at, excluded.used_at);
    perform catalogue_interrupts(v_keys);

    execute format('select %s($1)', in_memory('date_sessions')) into v_has_undated using p_limit;
    update _agent set uncatalogued_below = coalesce(v_below, case when v_has_undated then 0 end);
    return v_below is not null or v_has_undated;
end $$;
