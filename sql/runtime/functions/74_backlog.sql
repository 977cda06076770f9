-- What /metrics asks at each scrape.


-- How many invocations wait to start, and for how long the oldest has. One that is to be recovered has waited since its
-- last attempt ended, and a woken or delayed one since it was due. Those that are not due yet are counted apart.
-- It reads all of _queue, and takes no lock.
create or replace function read_backlog() returns json
language plpgsql stable as $$
declare
    v_queued bigint;
    v_first bigint;
    v_since timestamptz;
    v_interrupts bigint;
begin
    select count(*), min(key) filter (where attempt = 0 and wake_at is null),
           min(coalesce(wake_at, (select finished_at from _attempts a where a.key = w.key and a.attempt = w.attempt)))
               filter (where attempt > 0 or wake_at is not null)
    into v_queued, v_first, v_since
    from (
        select key, attempt, wake_at from _queue where state = 'ready'
        union all
        select key, attempt, wake_at from _queue where state = 'blocked' and session_id is not null
        union all
        select key, attempt, wake_at from _queue where state = 'submitted'
    ) w;
    v_since := least(v_since, (select created_at from _invocations where key = v_first));
    execute format('select %s()', in_memory('count_open_interrupts')) into v_interrupts;
    return json_build_object(
        'queued', v_queued, 'oldest_seconds', greatest(extract(epoch from clock_timestamp() - v_since), 0)::float8,
        'waiting', (select count(*) from _queue where waiting_for is not null), 'interrupts', v_interrupts,
        'agents', array(select to_json(a) from agents a)
    );
end $$;
