-- Invocations that get their place in the queue later: those of submit() and of schedules, and those with a run_at.


-- The waiting_for of an invocation whose run_at is still to come; null for any other.
create or replace function waits_until(p_run_at timestamptz) returns jsonb
language sql stable as $$
    select case when p_run_at > now()
        then jsonb_build_array(jsonb_build_object('kind', 'start', 'name', null, 'until', p_run_at))
    end
$$;


-- Stores an invocation for admit_submitted() to find. Returns its key, or null if its id exists.
-- Locks: none. It waits for a transaction that has stored the same id and not yet ended.
create or replace function store_submitted(
    p_id uuid, p_owner text, p_input json, p_session_id text, p_agent text, p_metadata jsonb, p_run_at timestamptz,
    p_priority int default 0, p_timeout float8 default null, p_webhook text default null
) returns bigint
language plpgsql as $$
declare
    v_waits jsonb := waits_until(p_run_at);
    v_key bigint;
begin
    insert into _invocations (
        key, id, owner, session_id, input, metadata, priority, timeout, agent, run_at, webhook, position
    )
    values (
        nextval('_serial'), p_id, p_owner, p_session_id, p_input, p_metadata, p_priority, p_timeout, p_agent, p_run_at,
        p_webhook, case when p_session_id is not null then 0 end
    )
    on conflict do nothing
    returning key into v_key;
    if found then
        insert into _queue (
            key, position, state, owner, session_id, priority, timeout, agent, has_webhook, waiting_for, wake_at
        )
        values (
            v_key, v_key, case when v_waits is null then 'submitted'::_state else 'delayed' end, p_owner, p_session_id,
            p_priority, p_timeout, coalesce(p_agent, ''), p_webhook is not null,
            v_waits, case when v_waits is not null then p_run_at end
        );
        perform send_hint('chores');
    end if;
    return v_key;
end $$;


-- Leaves those whose run_at has come to admit_submitted(), earliest first. Returns when the next one is due.
-- Locks: rows, skipping any that are locked.
create or replace function end_delays(p_now timestamptz, p_limit int) returns timestamptz
language plpgsql as $$
declare
    v_key bigint;
begin
    for v_key in
        select key from _queue where state = 'delayed' and wake_at <= p_now
        order by wake_at, key limit p_limit for update skip locked
    loop
        update _queue set state = 'submitted', position = nextval('_serial'), waiting_for = null where key = v_key;
    end loop;
    if found then
        perform send_hint('chores');
    end if;
    return wake_at from _queue where state = 'delayed' order by wake_at, key limit 1;
end $$;
